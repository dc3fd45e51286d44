//! Lowers a group's phases, and manages its shared memory.
//!
//! Code outside a phase is *uniform*: every lane runs it with the same values. Between two uniform statements no access to
//! writable memory is pending, because a barrier follows each one, and each phase that makes any.

use super::Sharing;
use super::lowering::{Base, Flow, Location, Lowering, Value, Window};
use super::syntax::{Node, Pattern};
use crate::{Access, Builtin, Expr, MemoryId, Root, Scalar, Space, Statement, Type};

pub(super) struct Group {
    pub(super) lanes: u32,
    /// The shared arrays that are in scope, in order of declaration.
    in_use: Vec<MemoryId>,
}

impl Group {
    pub(super) fn new(lanes: u32) -> Self {
        Self { lanes, in_use: Vec::new() }
    }
}

pub(super) struct Phase {
    /// Variables with lower ids are the group's.
    first_variable: usize,
    /// Each access to writable memory that is not atomic: whether it writes, and whose it is.
    accesses: Vec<(MemoryId, bool, Option<Expr>)>,
    needs_barrier: bool,
    /// The starts of the slices that were cut within it, at other than constants.
    pub(super) varying_starts: Vec<Expr>,
}

pub(super) fn lane_id() -> Expr {
    Expr::builtin(Builtin::LocalId, 0)
}

pub(super) fn is_leader() -> Expr {
    lane_id().equals(0u32.into())
}

impl Lowering {
    pub(super) fn is_uniform(&self) -> bool {
        self.group.is_some() && self.phase.is_none()
    }

    pub(super) fn lanes(&self) -> u32 {
        self.group.as_ref().map_or(1, |group| group.lanes)
    }

    /// Refuses an access by which the lanes of a phase could race. The macro has refused those that it can see.
    pub(super) fn note_access(&mut self, location: &Location, writes: bool) -> Flow<()> {
        let Some(phase) = &mut self.phase else { return Ok(()) };
        let name = match location.place.root {
            Root::Variable(id) if id.0 >= phase.first_variable || location.owned_from.is_some() => {
                return Ok(());
            }
            Root::Variable(id) => &self.builder.program.variables[id.0].name,
            Root::Element(id, _) => {
                phase.needs_barrier = true;
                if location.sharing != Sharing::Plain {
                    return Ok(());
                }
                phase.accesses.push((id, writes, location.owned_from.clone()));
                let accesses = || phase.accesses.iter().filter(|(memory, ..)| *memory == id);
                if accesses().all(|(_, writes, _)| !writes)
                    || accesses().all(|(.., owner)| owner.is_some() && *owner == location.owned_from)
                {
                    return Ok(());
                }
                &self.builder.program.memories[id.0].name
            }
        };
        self.refuse(format!(
            "a phase writes `{name}`, so each lane can use only its own elements of it there"
        ))
    }

    /// Evaluates a closure as each lane does for itself, and gives the lane's value.
    pub(super) fn in_phase(
        &mut self,
        parameters: &[Pattern],
        body: &Node,
        arguments: Vec<Value>,
    ) -> Flow<(Expr, bool)> {
        let first_variable = self.builder.program.variables.len();
        self.phase = Some(Phase {
            first_variable,
            accesses: Vec::new(),
            needs_barrier: false,
            varying_starts: Vec::new(),
        });
        let lowered = self.block(|this| {
            let value = this.apply(parameters, body, arguments)?;
            let value = this.data(value)?;
            Ok(this.bind("own", value))
        });
        let needs_barrier = self.phase.take().is_some_and(|phase| phase.needs_barrier);
        let (statements, value) = lowered?;
        self.builder.program.body.extend(statements);
        Ok((value.ok_or(super::lowering::Stop::Diverged)?, needs_barrier))
    }

    pub(super) fn each(&mut self, parameters: &[Pattern], body: &Node) -> Flow<Value> {
        let (value, needs_barrier) =
            self.in_phase(parameters, body, vec![Value::Lane(lane_id().cast(Scalar::U64))])?;
        if needs_barrier {
            self.builder.push(Statement::Barrier);
        }
        Ok(Value::Lanes(value))
    }

    /// Has the one lane in which `is_chosen` holds compute a value, and gives it to all.
    pub(super) fn on_one_lane(&mut self, is_chosen: Expr, compute: impl FnOnce(&mut Self) -> Expr) -> Expr {
        let outer = std::mem::take(&mut self.builder.program.body);
        let value = compute(self);
        let scope = self.shared_in_use();
        let cell = (value.ty().size() > 0).then(|| self.allocate("broadcast", value.ty(), 1, Access::Write));
        let cell = cell.map(|cell| self.builder.element(cell, 0u32.into()));
        if let Some(cell) = &cell {
            self.builder.store(cell.clone(), value.clone());
        }
        let chosen = std::mem::replace(&mut self.builder.program.body, outer);
        self.builder.push(Statement::If(is_chosen, chosen, Vec::new()));
        self.builder.push(Statement::Barrier);
        let Some(cell) = cell else { return value };
        let value = self.builder.bind("value", cell.load());
        self.builder.push(Statement::Barrier);
        self.release_shared(scope);
        value
    }

    /// A shared array. It takes the place of one that has gone out of scope, if there is one of its type.
    pub(super) fn allocate(&mut self, name: &str, element: &Type, len: usize, access: Access) -> MemoryId {
        let in_use = &mut self.group.as_mut().expect("only a group has shared memory").in_use;
        let spare = self.builder.program.memories.iter_mut().enumerate().find_map(|(id, memory)| {
            let Space::Shared(room) = &mut memory.space else { return None };
            let is_spare = !in_use.contains(&MemoryId(id)) && self.checks.group_failed != Some(MemoryId(id));
            // A small array does not take a large one's place, which the next large one may need.
            let suits =
                memory.element == *element && memory.access == access && *room <= 2 * len && len <= 2 * *room;
            (is_spare && suits).then(|| {
                *room = len.max(*room);
                MemoryId(id)
            })
        });
        let id = spare.unwrap_or_else(|| self.builder.shared(name, element.clone(), len, access));
        in_use.push(id);
        id
    }

    pub(super) fn shared_in_use(&self) -> usize {
        self.group.as_ref().map_or(0, |group| group.in_use.len())
    }

    /// Ends the scope of the arrays that were allocated since [`shared_in_use`](Self::shared_in_use) gave `count`.
    pub(super) fn release_shared(&mut self, count: usize) {
        if let Some(group) = &mut self.group {
            group.in_use.truncate(count);
        }
    }

    pub(super) fn shared(&mut self, element: &Type, len: usize, sharing: Sharing, is_zeroed: bool) -> Value {
        let access = if sharing == Sharing::Atomic { Access::Atomic } else { Access::Write };
        let memory = self.allocate("shared", element, len.max(1), access);
        if is_zeroed {
            let lanes = self.lanes() as usize;
            self.builder.for_range("round", 0usize.into(), len.div_ceil(lanes).into(), |builder, round| {
                let at = builder.bind("at", round * lanes.into() + lane_id().cast(Scalar::U64));
                let in_bounds = Expr::from(len.is_multiple_of(lanes)) | at.clone().less(len.into());
                builder.when(in_bounds, |builder| {
                    builder.store(builder.element(memory, at), Expr::zero(element.clone()))
                });
            });
            self.builder.push(Statement::Barrier);
        }
        Value::Slice(Window { base: Base::Memory(memory, sharing), start: 0u64.into(), len: len.into() })
    }
}
