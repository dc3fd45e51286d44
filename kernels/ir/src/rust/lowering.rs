//! The state of a lowering, and the values that exist only during it.

use std::collections::{HashMap, HashSet};

use super::Sharing;
use super::checks::Checks;
use super::control::Target;
use super::iterators::Iter;
use super::phases::{Group, Phase};
use super::syntax::{Function, LocalId, Node, Pattern, Slot, SlotId};
use crate::{Block, Builder, Error, Expr, ExprKind, MemoryId, Place, Root, Statement, Type, VariableId};

/// Helpers are inlined, so a deeper call is taken to be recursion.
const DEEPEST_CALL: usize = 24;

/// Why the lowering of an expression gave no value.
pub(super) enum Stop {
    /// Control never gets past it.
    Diverged,
    Refused(Error),
}

pub(super) type Flow<T> = Result<T, Stop>;

/// The value of a Rust expression.
#[derive(Clone)]
pub(super) enum Value {
    Data(Expr),
    /// A `Lanes`, as each lane's own value.
    Lanes(Expr),
    /// Something that can be assigned to, and has not been read yet.
    Place(Location),
    Reference(Box<Value>),
    Slice(Window),
    /// A tuple with members that are not data.
    Tuple(Vec<Value>),
    Iter(Iter),
    Closure(&'static [Pattern], &'static Node),
    Item {
        position: Vec<Expr>,
        shape: Vec<Expr>,
        index: Expr,
    },
    Group,
    /// A lane, or one of the elements that it owns, with its index.
    Lane(Expr),
}

/// A place, with what it takes to use it safely.
#[derive(Clone)]
pub(super) struct Location {
    pub(super) place: Place,
    /// The condition under which its indices are in bounds.
    pub(super) in_bounds: Expr,
    pub(super) sharing: Sharing,
    /// If the lane owns it, the start of the slice that the lane's index counts from.
    pub(super) owned_from: Option<Expr>,
    /// It is a whole `Lanes`.
    pub(super) is_lanes: bool,
}

impl Location {
    pub(super) fn new(place: Place) -> Self {
        Self { place, in_bounds: true.into(), sharing: Sharing::Plain, owned_from: None, is_lanes: false }
    }
}

/// A slice. Its start and length are fixed `U64` values, within the bounds of its base.
#[derive(Clone)]
pub(super) struct Window {
    pub(super) base: Base,
    pub(super) start: Expr,
    pub(super) len: Expr,
}

#[derive(Clone)]
pub(super) enum Base {
    Memory(MemoryId, Sharing),
    Array(Box<Location>),
}

/// One call of a function.
struct Frame {
    function: Function,
    locals: HashMap<LocalId, Value>,
}

pub(super) struct Lowering {
    pub(super) builder: Builder,
    frames: Vec<Frame>,
    /// The loops around the current statement, the innermost last.
    pub(super) targets: Vec<Target>,
    pub(super) checks: Checks,
    /// `None` in a kernel of single items.
    pub(super) group: Option<Group>,
    pub(super) phase: Option<Phase>,
    /// The item's index, in a kernel of single items along one axis.
    pub(super) global_id: Option<Expr>,
    /// The `#[rows]` buffers. With offsets that fail their check in one group, the rows of two others can overlap.
    pub(super) divided_by_offsets: Vec<MemoryId>,
    /// Counts the writes so far, to tell whether one came between an expression and its use.
    pub(super) writes: usize,
    /// The variables that the user has named.
    named: HashSet<VariableId>,
}

pub(super) fn unit() -> Value {
    Value::Data(Expr::zero(Type::tuple(Vec::new())))
}

impl Lowering {
    pub(super) fn new(builder: Builder) -> Self {
        let (frames, targets, checks, named) = Default::default();
        Self {
            builder,
            frames,
            targets,
            checks,
            group: None,
            phase: None,
            global_id: None,
            divided_by_offsets: Vec::new(),
            writes: 0,
            named,
        }
    }

    /// Refuses something that the macro could not see to be outside the language.
    pub(super) fn refuse<T>(&self, what: impl std::fmt::Display) -> Flow<T> {
        let name = self.frames.last().map_or("", |frame| frame.function.name);
        Err(Stop::Refused(Error(format!("in `{name}`, {what}"))))
    }

    pub(super) fn depth(&self) -> usize {
        self.frames.len()
    }

    fn frame(&self) -> &Frame {
        self.frames.last().expect("all code is in a function")
    }

    pub(super) fn slot(&self, id: SlotId) -> &Slot {
        &self.frame().function.slots[id]
    }

    pub(super) fn slot_type(&self, id: SlotId) -> Type {
        match self.slot(id) {
            Slot::Constant(ty, _) | Slot::Type(ty) | Slot::Shared(ty, ..) => ty.clone(),
            Slot::Helper(_) => unreachable!("the macro uses a helper's slot only to call it"),
        }
    }

    pub(super) fn local(&self, id: LocalId) -> Value {
        self.frame().locals[&id].clone()
    }

    /// Inlines a call.
    pub(super) fn call(&mut self, function: Function, arguments: Vec<Value>) -> Flow<Value> {
        if self.frames.len() == DEEPEST_CALL {
            return self
                .refuse(format!("calls nest more than {DEEPEST_CALL} deep: a helper cannot be recursive"));
        }
        let name = function.name;
        let parameters = function.parameters;
        let body = function.body;
        let start = self.builder.program.body.len();
        self.frames.push(Frame { function, locals: HashMap::new() });
        let result = self.apply(parameters, body, arguments);
        self.frames.pop();
        if !self.frames.is_empty() && self.builder.program.body.len() > start + 2 {
            self.builder.program.body.insert(start, Statement::Comment(format!("{name}()")));
        }
        result
    }

    /// Binds `parameters`, and evaluates `body`.
    pub(super) fn apply(
        &mut self,
        parameters: &[Pattern],
        body: &Node,
        arguments: Vec<Value>,
    ) -> Flow<Value> {
        for (parameter, argument) in parameters.iter().zip(arguments) {
            self.bind_pattern(parameter, argument)?;
        }
        self.rvalue(body)
    }

    pub(super) fn bind_pattern(&mut self, pattern: &Pattern, value: Value) -> Flow<()> {
        match pattern {
            Pattern::Wildcard => {}
            Pattern::Name { id, name, is_mutable } => {
                let value = self.read(value)?;
                let value = self.keep(name, *is_mutable, value);
                self.frames.last_mut().expect("all code is in a function").locals.insert(*id, value);
            }
            Pattern::Reference(inner) => self.bind_pattern(inner, dereference(value))?,
            Pattern::Receiver { by_reference, binding } => {
                let receiver = peel(value);
                let receiver = if *by_reference { self.reference(receiver) } else { receiver };
                self.bind_pattern(binding, receiver)?;
            }
            Pattern::Members(members) => {
                let by_reference = matches!(value, Value::Reference(_));
                let whole = match peel(value) {
                    // Each member of a literal gets its own name, and keeps what is known of its range.
                    Value::Data(data) if matches!(data.kind(), ExprKind::Compose(_)) => Value::Data(data),
                    other => self.keep("parts", false, other),
                };
                for (name, inner) in *members {
                    let member = self.field(whole.clone(), name)?;
                    let member = if by_reference { self.reference(member) } else { member };
                    self.bind_pattern(inner, member)?;
                }
            }
        }
        Ok(())
    }

    /// Evaluates `value` here, under a name.
    pub(super) fn keep(&mut self, name: &str, is_mutable: bool, value: Value) -> Value {
        let is_lanes = matches!(value, Value::Lanes(_));
        match value {
            Value::Data(data) | Value::Lanes(data) if is_mutable => {
                let variable = self.builder.variable(name, data);
                Value::Place(Location { is_lanes, ..Location::new(self.builder.place(variable)) })
            }
            Value::Data(data) | Value::Lanes(data) => {
                let data = self.bind(name, data);
                if let ExprKind::Load(Place { root: Root::Variable(id), path, .. }) = data.kind()
                    && path.is_empty()
                    && self.named.insert(*id)
                {
                    self.builder.program.variables[id.0].name = name.into();
                }
                if is_lanes { Value::Lanes(data) } else { Value::Data(data) }
            }
            Value::Slice(Window { base: Base::Memory(id, _), .. })
                if self.builder.program.memories[id.0].name == "shared" =>
            {
                self.builder.program.memories[id.0].name = name.into();
                value
            }
            Value::Tuple(members) => {
                Value::Tuple(members.into_iter().map(|member| self.keep(name, is_mutable, member)).collect())
            }
            other => other,
        }
    }

    /// Keeps the names of the variables so far, even if the user binds their values to others.
    pub(super) fn keep_names(&mut self) {
        self.named.extend((0..self.builder.program.variables.len()).map(VariableId));
    }

    /// Evaluates `value` here, and remembers what is known of its range.
    pub(super) fn bind(&mut self, name: &str, value: Expr) -> Expr {
        let bound = self.builder.bind(name, value.clone());
        if bound != value {
            let range = self.checks.bounds.range(&value);
            self.checks.bounds.note_range(&bound, range);
            if let ExprKind::Op(crate::Op::Min, operands) = value.kind() {
                let is_limit = |limit: &&Expr| {
                    self.builder.is_fixed(limit) && limit.ty().scalar().is_some_and(crate::Scalar::is_integer)
                };
                self.checks.bounds.facts.extend(
                    operands.iter().filter(is_limit).map(|limit| bound.clone().at_most(limit.clone())),
                );
            }
        }
        bound
    }

    pub(super) fn reference(&mut self, target: Value) -> Value {
        Value::Reference(Box::new(self.keep("value", false, target)))
    }

    /// Reads a place. Any other value stays as it is.
    pub(super) fn read(&mut self, value: Value) -> Flow<Value> {
        match value {
            Value::Place(location) if location.is_lanes => Ok(Value::Lanes(location.place.load())),
            Value::Place(location) if location.sharing != Sharing::Plain => {
                self.refuse("an atomic element is moved")
            }
            Value::Place(location) => self.load(&location).map(Value::Data),
            Value::Tuple(members) => {
                members.into_iter().map(|member| self.read(member)).collect::<Flow<_>>().map(Value::Tuple)
            }
            other => Ok(other),
        }
    }

    pub(super) fn rvalue(&mut self, node: &Node) -> Flow<Value> {
        let value = self.evaluate(node)?;
        self.read(value)
    }

    /// The data in `value`, behind any references.
    pub(super) fn data(&mut self, value: Value) -> Flow<Expr> {
        match self.read(peel(value))? {
            Value::Data(data) => Ok(data),
            Value::Tuple(members) => {
                let members =
                    members.into_iter().map(|member| self.data(member)).collect::<Flow<Vec<_>>>()?;
                Ok(Expr::compose(
                    Type::tuple(members.iter().map(|member| member.ty().clone()).collect()),
                    members,
                ))
            }
            _ => self.refuse("a slice, an iterator or a lane is used as plain data"),
        }
    }

    pub(super) fn data_of(&mut self, node: &Node) -> Flow<Expr> {
        let value = self.evaluate(node)?;
        self.data(value)
    }

    /// Evaluates nodes from left to right, and reads all but the one at `unread`. A value is kept in a variable if a later node
    /// writes anything.
    pub(super) fn operands(&mut self, nodes: &[Node], unread: Option<usize>) -> Flow<Vec<Value>> {
        let mut evaluated = Vec::new();
        for (position, node) in nodes.iter().enumerate() {
            let value = if unread == Some(position) { self.evaluate(node)? } else { self.rvalue(node)? };
            evaluated.push((value, self.builder.program.body.len(), self.writes));
        }
        let mut values = Vec::new();
        for (mut value, position, writes) in evaluated.into_iter().rev() {
            if writes != self.writes {
                let later = self.builder.program.body.split_off(position);
                value = self.keep("operand", false, value);
                self.builder.program.body.extend(later);
            }
            values.push(value);
        }
        values.reverse();
        Ok(values)
    }

    /// Collects the statements that `body` adds. Its value is `None` if control never gets to their end.
    pub(super) fn block<T>(&mut self, body: impl FnOnce(&mut Self) -> Flow<T>) -> Flow<(Block, Option<T>)> {
        let outer = std::mem::take(&mut self.builder.program.body);
        let facts = self.checks.bounds.facts.len();
        let result = body(self);
        self.checks.bounds.facts.truncate(facts);
        let block = std::mem::replace(&mut self.builder.program.body, outer);
        match result {
            Ok(value) => Ok((block, Some(value))),
            Err(Stop::Diverged) => Ok((block, None)),
            Err(refusal) => Err(refusal),
        }
    }
}

/// What a reference refers to. A slice stands for references to it too.
pub(super) fn dereference(value: Value) -> Value {
    if let Value::Reference(target) = value { *target } else { value }
}

/// What is behind all references.
pub(super) fn peel(value: Value) -> Value {
    if let Value::Reference(target) = value { peel(*target) } else { value }
}
