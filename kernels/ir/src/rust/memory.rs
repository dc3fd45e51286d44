//! Lowers indexing, slicing, loads, stores and atomic operations.

use super::Sharing;
use super::lowering::{Base, Flow, Location, Lowering, Stop, Value, Window, peel, unit};
use super::phases::is_leader;
use super::syntax::Site;
use crate::{Access, AtomicOp, Expr, ExprKind, Root, Space, Statement, Type};

impl Lowering {
    /// A slice or an array as a slice.
    pub(super) fn as_window(&mut self, value: Value) -> Flow<Window> {
        let location = match value {
            Value::Slice(window) => return Ok(window),
            Value::Place(location) if !location.is_lanes => location,
            Value::Data(array) => {
                let array = self.bind("array", array);
                if let ExprKind::Load(place) = array.kind() {
                    Location::new(place.clone())
                } else {
                    let variable = self.builder.undeclared("array", array.ty().clone(), false);
                    self.builder.push(Statement::Declare(variable, array));
                    Location::new(self.builder.place(variable))
                }
            }
            _ => return self.refuse("something other than a slice or an array is indexed or iterated"),
        };
        let Type::Array(_, len) = location.place.ty else {
            return self.refuse(format!("{} is indexed or iterated", location.place.ty));
        };
        Ok(Window { base: Base::Array(Box::new(location)), start: 0u64.into(), len: len.into() })
    }

    /// The element of `whole` at `index`, which is checked if there is a `site`.
    pub(super) fn index(&mut self, whole: Value, index: Value, site: Option<Site>) -> Flow<Value> {
        let is_owned = matches!(index, Value::Lane(_));
        let window = match (peel(whole), &index) {
            (Value::Lanes(own), _) => return Ok(Value::Data(own)),
            (Value::Place(lanes), _) if lanes.is_lanes => {
                return Ok(Value::Place(Location {
                    is_lanes: false,
                    owned_from: Some(0u64.into()),
                    ..lanes
                }));
            }
            (Value::Data(array), Value::Data(index))
                if index.as_constant().is_some_and(|at| array.ty().member(at as usize).is_some()) =>
            {
                return Ok(Value::Data(array.member(index.as_constant().unwrap_or(0) as usize)));
            }
            (whole, _) => self.as_window(whole)?,
        };
        let mut index = if let Value::Lane(index) = index { index } else { self.data(index)? };
        let mut in_bounds = Expr::from(true);
        if let Some(site) = site {
            if window.len.as_constant() == Some(0) {
                self.check(false.into(), site);
                return Err(Stop::Diverged);
            }
            index = self.bind("at", index);
            in_bounds = self.check(index.clone().less(window.len), site);
        }
        let at = self.bind("at", window.start.clone() + index);
        Ok(Value::Place(match window.base {
            Base::Array(array) => {
                Location { place: array.place.index(at), in_bounds: array.in_bounds & in_bounds, ..*array }
            }
            Base::Memory(memory, sharing) => {
                let owned_from =
                    (is_owned && !self.may_differ_by_lane(&window.start)).then_some(window.start);
                Location { in_bounds, sharing, owned_from, ..Location::new(self.builder.element(memory, at)) }
            }
        }))
    }

    /// A slice of the first of `parts`, from the second up to the third. If it is out of bounds, it is empty.
    pub(super) fn window(&mut self, parts: Vec<Value>, site: Site) -> Flow<Value> {
        let mut parts = parts.into_iter();
        let whole = self.as_window(peel(parts.next().expect("the macro passes the slice")))?;
        let mut ends = [Expr::from(0u64), whole.len.clone()];
        for (end, part) in ends.iter_mut().zip(parts) {
            *end = self.data(part)?;
        }
        let [start, end] = ends;
        Ok(Value::Slice(self.checked_window(whole, start, end, site)))
    }

    pub(super) fn checked_window(&mut self, whole: Window, start: Expr, end: Expr, site: Site) -> Window {
        let start = self.bind("start", start);
        let end = self.bind("end", end);
        let is_valid = self.check(start.clone().at_most(end.clone()) & end.clone().at_most(whole.len), site);
        let len = self.bind("len", is_valid.select(end - start.clone(), 0u64.into()));
        let differs = start.as_constant().is_none() || self.may_differ_by_lane(&whole.start);
        let start = self.bind("start", whole.start + start);
        if let (Some(phase), true) = (&mut self.phase, differs) {
            phase.varying_starts.push(start.clone());
        }
        Window { base: whole.base, start, len }
    }

    /// Whether lanes may have different values for the start of a slice, so that the same index is no longer the same element.
    fn may_differ_by_lane(&self, start: &Expr) -> bool {
        self.phase.as_ref().is_some_and(|phase| phase.varying_starts.contains(start))
    }

    /// Whether `location` lies in memory that the kernel can write.
    fn can_change(&self, location: &Location) -> bool {
        matches!(location.place.root, Root::Element(id, _) if self.builder.program.memories[id.0].access != Access::Read)
    }

    pub(super) fn load(&mut self, location: &Location) -> Flow<Expr> {
        let value =
            location.in_bounds.clone().select(location.place.load(), Expr::zero(location.place.ty.clone()));
        if !self.can_change(location) {
            return Ok(value);
        }
        self.note_access(location, false)?;
        if !self.is_uniform() {
            return Ok(value);
        }
        let is_in_buffer = matches!(location.place.root, Root::Element(id, _) if self.builder.program.memories[id.0].space == Space::Buffer);
        let is_in_rows =
            matches!(location.place.root, Root::Element(id, _) if self.divided_by_offsets.contains(&id));
        if is_in_rows || (is_in_buffer && location.sharing != Sharing::Plain) {
            // Another group may write it while the lanes read it.
            return Ok(self.on_one_lane(is_leader(), |_| value));
        }
        let value = self.bind("value", value);
        self.builder.push(Statement::Barrier);
        Ok(value)
    }

    pub(super) fn store(&mut self, location: &Location, value: Expr) -> Flow<()> {
        self.writes += 1;
        self.note_access(location, true)?;
        let is_for_leader = self.is_uniform() && self.can_change(location);
        let is_stored = if is_for_leader { is_leader() } else { true.into() } & location.in_bounds.clone();
        self.builder.when(is_stored, |builder| builder.store(location.place.clone(), value));
        if is_for_leader {
            self.builder.push(Statement::Barrier);
        }
        Ok(())
    }

    /// A method of an `Atomic` or a `Relaxed`.
    pub(super) fn atomic(&mut self, name: &str, element: &Location, mut operands: Vec<Expr>) -> Flow<Value> {
        let op = match (name, element.sharing) {
            ("load", Sharing::Relaxed) => {
                return self.load(element).map(|value| Value::Data(self.bind("value", value)));
            }
            ("store", Sharing::Relaxed) => return self.store(element, operands.remove(0)).map(|()| unit()),
            ("load", _) => AtomicOp::Load,
            ("store", _) => AtomicOp::Store,
            ("swap", _) => AtomicOp::Swap,
            ("compare_and_swap", _) => AtomicOp::CompareAndSwap,
            ("fetch_add", _) => AtomicOp::Add,
            ("fetch_sub", _) => {
                operands[0] = -operands[0].clone();
                AtomicOp::Add
            }
            ("fetch_min", _) => AtomicOp::Min,
            ("fetch_max", _) => AtomicOp::Max,
            ("fetch_and", _) => AtomicOp::And,
            ("fetch_or", _) => AtomicOp::Or,
            ("fetch_xor", _) => AtomicOp::Xor,
            _ => return self.refuse(format!("an atomic element has no `{name}`")),
        };
        let Root::Element(memory, index) = element.place.root.clone() else {
            unreachable!("atomics lie in memory")
        };
        self.writes += 1;
        self.note_access(element, true)?;
        let ty = element.place.ty.clone();
        let apply = |this: &mut Self| {
            let old = (op != AtomicOp::Store).then(|| this.builder.variable("old", Expr::zero(ty.clone())));
            let statement = Statement::Atomic { op, memory, index, operands, old };
            this.builder.when(element.in_bounds.clone(), |builder| builder.push(statement));
            old.map_or_else(|| Expr::zero(Type::tuple(Vec::new())), |old| this.builder.place(old).load())
        };
        Ok(Value::Data(if self.is_uniform() { self.on_one_lane(is_leader(), apply) } else { apply(self) }))
    }
}
