//! Lowers one node of syntax.

use super::iterators::Iter;
use super::lowering::{Flow, Location, Lowering, Stop, Value, dereference, peel, unit};
use super::syntax::{Node, Site, Slot, SlotId};
use crate::{Expr, Type};

/// A longer array of copies is filled by a loop.
const LONGEST_LIST: usize = 32;

impl Lowering {
    /// The value of `node`. A place is left unread.
    pub(super) fn evaluate(&mut self, node: &Node) -> Flow<Value> {
        match *node {
            Node::Local(id) => Ok(self.local(id)),
            Node::Constant(id) => self.constant(id).map(Value::Data),
            Node::Let(pattern, value) => {
                let value = self.evaluate(value)?;
                self.bind_pattern(pattern, value).map(|()| unit())
            }
            Node::Block(nodes) => self.statements(nodes),
            Node::Unary(operator, operand) => {
                let operand = self.data_of(operand)?;
                Ok(Value::Data(self.unary(operator, operand)))
            }
            Node::Binary(operator @ ("&&" | "||"), operands, _) => {
                self.short_circuit(operator == "&&", operands)
            }
            Node::Binary(operator, operands, site) => {
                let [left, right] = self.all_data(operands)?.try_into().expect("there are two");
                Ok(Value::Data(self.binary(operator, left, right, site)))
            }
            Node::Assign(operator, operands, site) => self.assign(operator, operands, site).map(|()| unit()),
            Node::Reference { target, is_mutable } => {
                let target = self.evaluate(target)?;
                Ok(Value::Reference(Box::new(self.keep("value", is_mutable, target))))
            }
            Node::Read(reference) => self.data_of(reference).map(Value::Data),
            Node::Dereference(reference) => self.evaluate(reference).map(dereference),
            Node::Field(whole, name) => self.evaluate(whole).and_then(|whole| self.field(whole, name)),
            Node::Index(operands, site) => {
                let [whole, index] = pair(self.operands(operands, Some(0))?);
                self.index(whole, index, Some(site))
            }
            Node::Window(operands, site) => {
                self.operands(operands, Some(0)).and_then(|parts| self.window(parts, site))
            }
            Node::Tuple(members) => self.operands(members, None).and_then(|members| self.tuple(members)),
            Node::Compose(id, names, members) => {
                self.compose(self.slot_type(id), names, members).map(Value::Data)
            }
            Node::Repeat(id, element) => self.repeat(self.slot_type(id), element).map(Value::Data),
            Node::Range { ends, is_inclusive } => {
                let [start, end] = self.all_data(ends)?.try_into().expect("there are two");
                Ok(Value::Iter(Iter::Range {
                    start: self.bind("start", start),
                    end: self.bind("end", end),
                    is_inclusive,
                }))
            }
            Node::If([condition, yes, no]) => {
                let condition = self.data_of(condition)?;
                self.branch(condition, |this| this.rvalue(yes), |this| this.rvalue(no))
            }
            Node::Match(subject, arms) => {
                let subject = self.data_of(subject)?;
                let subject = self.bind("subject", subject);
                self.arms(&subject, arms)
            }
            Node::Loop(label, condition, body) => self.while_loop(label, condition, body),
            Node::For(label, pattern, iterator, body) => self.for_loop(label, pattern, iterator, body),
            Node::Labelled(label, body) => self.labelled(label, body),
            Node::Break(label, value) => self.rvalue(value).and_then(|value| self.jump(label, Some(value))),
            Node::Continue(label) => self.jump(label, None),
            Node::Closure(parameters, body) => Ok(Value::Closure(parameters, body)),
            Node::Call(id, arguments) => self.call_helper(id, arguments),
            Node::Builtin(name, arguments, result, site) => self.builtin(name, arguments, result, site),
            Node::Assert(condition, site) => {
                let condition = self.data_of(condition)?;
                self.check(condition, site);
                Ok(unit())
            }
            Node::Panic(site) => {
                self.check(false.into(), site);
                Err(Stop::Diverged)
            }
        }
    }

    fn constant(&self, id: SlotId) -> Flow<Expr> {
        let value =
            if let Slot::Constant(ty, bytes) = self.slot(id) { Expr::from_bytes(ty, bytes) } else { None };
        value.map_or_else(|| self.refuse("a constant has fewer bytes than its type"), Ok)
    }

    fn statements(&mut self, nodes: &[Node]) -> Flow<Value> {
        let shared = self.shared_in_use();
        let mut value = unit();
        for node in nodes {
            value = self.rvalue(node)?;
        }
        if matches!(value, Value::Data(_) | Value::Lanes(_)) {
            self.release_shared(shared);
        }
        Ok(value)
    }

    fn call_helper(&mut self, id: SlotId, arguments: &[Node]) -> Flow<Value> {
        let Slot::Helper(describe) = self.slot(id) else { unreachable!("the macro calls only helpers") };
        let function = describe();
        let is_method =
            matches!(function.parameters, [super::syntax::Pattern::Receiver { by_reference: true, .. }, ..]);
        let arguments = self.operands(arguments, is_method.then_some(0))?;
        self.call(function, arguments)
    }

    pub(super) fn all_data(&mut self, nodes: &[Node]) -> Flow<Vec<Expr>> {
        self.operands(nodes, None)?.into_iter().map(|value| self.data(value)).collect()
    }

    fn short_circuit(&mut self, is_and: bool, [left, right]: &[Node; 2]) -> Flow<Value> {
        let left = self.data_of(left)?;
        if is_and {
            self.branch(left, |this| this.rvalue(right), |_| Ok(Value::Data(false.into())))
        } else {
            self.branch(left, |_| Ok(Value::Data(true.into())), |this| this.rvalue(right))
        }
    }

    fn assign(&mut self, operator: Option<&str>, operands: &[Node; 2], site: Site) -> Flow<()> {
        let [value, target] = pair(self.operands(operands, Some(1))?);
        let Value::Place(location) = target else {
            return self.refuse("a slice, a reference or a tuple of them is assigned to");
        };
        let mut value = if let Value::Lanes(own) = value { own } else { self.data(value)? };
        if let Some(operator) = operator {
            let old = self.load(&location)?;
            value = self.binary(operator, old, value, site);
        }
        self.store(&location, value)
    }

    pub(super) fn field(&mut self, whole: Value, name: &str) -> Flow<Value> {
        let member = match peel(whole) {
            Value::Tuple(members) => {
                name.parse().ok().and_then(|position: usize| members.get(position).cloned())
            }
            Value::Data(data) => {
                position_of(data.ty(), name).map(|position| Value::Data(data.member(position)))
            }
            Value::Place(location) => position_of(&location.place.ty, name).map(|position| {
                Value::Place(Location { place: location.place.clone().member(position), ..location })
            }),
            _ => None,
        };
        member.map_or_else(|| self.refuse(format!("`{name}` is not a field of a plain struct or tuple")), Ok)
    }

    pub(super) fn tuple(&mut self, members: Vec<Value>) -> Flow<Value> {
        if members.iter().all(|member| matches!(member, Value::Data(_))) {
            self.data(Value::Tuple(members)).map(Value::Data)
        } else {
            Ok(Value::Tuple(members))
        }
    }

    fn compose(&mut self, ty: Type, names: &[&str], nodes: &[Node]) -> Flow<Expr> {
        let given = self.all_data(nodes)?;
        let rest = given
            .get(names.len())
            .map_or_else(|| Expr::zero(ty.clone()), |rest| self.bind("rest", rest.clone()));
        let mut members: Vec<_> = (0..ty.members().len()).map(|position| rest.member(position)).collect();
        for (name, value) in names.iter().zip(given) {
            let Some(position) = position_of(&ty, name) else {
                return self.refuse(format!("{ty} has no field `{name}`"));
            };
            members[position] = value;
        }
        Ok(Expr::compose(ty, members))
    }

    fn repeat(&mut self, ty: Type, element: &Node) -> Flow<Expr> {
        let element = self.data_of(element)?;
        let element = self.bind("element", element);
        let len = ty.members().len();
        if element == Expr::zero(element.ty().clone()) {
            return Ok(Expr::zero(ty));
        }
        if len <= LONGEST_LIST {
            return Ok(Expr::compose(ty, vec![element; len]));
        }
        let array = self.builder.variable("array", Expr::zero(ty));
        let array = self.builder.place(array);
        self.builder.for_range("at", 0usize.into(), len.into(), |builder, at| {
            builder.store(array.clone().index(at), element)
        });
        Ok(array.load())
    }
}

pub(super) fn pair(values: Vec<Value>) -> [Value; 2] {
    values.try_into().unwrap_or_else(|_| unreachable!("rustc has checked that there are two"))
}

fn position_of(ty: &Type, name: &str) -> Option<usize> {
    match ty {
        Type::Struct(structure) => structure.fields.iter().position(|(field, _)| field == name),
        _ => name.parse().ok().filter(|&position| ty.member(position).is_some()),
    }
}
