//! Lowers the methods that the language has, by the kind of their receiver.

use super::Sharing;
use super::collectives::Operator;
use super::expressions::pair;
use super::lowering::{Flow, Lowering, Value, peel, unit};
use super::phases::{is_leader, lane_id};
use super::syntax::{Node, Site, Slot, SlotId};
use crate::builder::{from_words, to_words};
use crate::{Builtin, Expr, Op, Scalar, Statement, SubgroupOp, Type};

impl Lowering {
    pub(super) fn builtin(
        &mut self,
        name: &str,
        nodes: &[Node],
        result: Option<SlotId>,
        site: Site,
    ) -> Flow<Value> {
        let by_reference = [
            "len",
            "is_empty",
            "iter",
            "iter_mut",
            "get_unchecked",
            "get_unchecked_mut",
            "load",
            "store",
            "swap",
        ];
        let by_reference =
            by_reference.contains(&name) || name.starts_with("fetch_") || name == "compare_and_swap";
        let mut arguments = self.operands(nodes, by_reference.then_some(0))?;
        match name {
            "iter" | "iter_mut" | "zip" | "step_by" | "rev" | "enumerate" | "copied" => {
                return self.adapt(name, arguments, site);
            }
            "get_unchecked" | "get_unchecked_mut" => {
                let [whole, index] = pair(arguments);
                return self.index(whole, index, None).map(|element| self.reference(element));
            }
            _ => {}
        }
        let receiver = peel(arguments.remove(0));
        match (receiver, name) {
            (Value::Group, _) => self.group_method(name, arguments, result, site),
            (Value::Item { index, .. }, "index") | (Value::Lane(index), "index") => Ok(Value::Data(index)),
            (Value::Item { position, shape, .. }, _) => {
                let array =
                    |members: Vec<Expr>| Expr::compose(Type::array(Scalar::U64, members.len()), members);
                Ok(Value::Data(match name {
                    "position" => array(position),
                    "shape" => array(shape),
                    _ => shape.into_iter().fold(1u64.into(), |count, along| count * along),
                }))
            }
            (Value::Lane(index), _) => {
                self.data_list(arguments).and_then(|arguments| self.lane_method(name, index, arguments))
            }
            (Value::Place(element), _) if element.sharing != Sharing::Plain => {
                self.data_list(arguments).and_then(|operands| self.atomic(name, &element, operands))
            }
            (slice, "len") => self.as_window(slice).map(|window| Value::Data(window.len)),
            (slice, "is_empty") => {
                self.as_window(slice).map(|window| Value::Data(window.len.equals(0u64.into())))
            }
            (receiver, _) => {
                arguments.insert(0, receiver);
                let operands = self.data_list(arguments)?;
                match result.map(|id| self.slot_type(id)) {
                    Some(ty) => self.convert(name, operands[0].clone(), ty),
                    None => self.number_method(name, operands, site),
                }
                .map(Value::Data)
            }
        }
    }

    fn data_list(&mut self, values: Vec<Value>) -> Flow<Vec<Expr>> {
        values.into_iter().map(|value| self.data(value)).collect()
    }

    fn convert(&mut self, name: &str, value: Expr, ty: Type) -> Flow<Expr> {
        match (name, ty.scalar()) {
            (_, _) if *value.ty() == ty && !name.ends_with("words") => Ok(value),
            ("to_words", _) => {
                let mut words = to_words(&self.bind("value", value));
                words.resize(ty.members().len(), 0u32.into());
                Ok(Expr::compose(ty, words))
            }
            ("from_words", _) => {
                let array = self.bind("words", value);
                let mut words: Vec<_> =
                    (0..array.ty().members().len()).map(|position| array.member(position)).collect();
                words.resize(ty.size().div_ceil(4), 0u32.into());
                Ok(from_words(&ty, &words, 0))
            }
            ("to_bits" | "from_bits", Some(scalar)) => Ok(value.bitcast(scalar)),
            // CUDA's compiler would keep all 64 bits in registers.
            (_, Some(Scalar::U32)) if self.global_id.as_ref() == Some(&value) => {
                let along_x = |builtin| Expr::builtin(builtin, 0);
                Ok(along_x(Builtin::GroupId) * along_x(Builtin::GroupSize) + lane_id())
            }
            (_, Some(scalar)) => Ok(value.cast(scalar)),
            _ => self.refuse(format!("{} cannot be converted to {ty}", value.ty())),
        }
    }

    fn lane_method(&mut self, name: &str, index: Expr, mut arguments: Vec<Expr>) -> Flow<Value> {
        let width = self.builder.program.subgroup_size;
        Ok(Value::Data(match name {
            "nth" => {
                // A product that wrapped could be another lane's element.
                let lanes = u64::from(self.lanes());
                let row = self.bind("row", arguments.remove(0));
                let fits = self.checks.bounds.simplify(row.clone().less((u64::MAX / lanes).into()));
                return Ok(Value::Lane(
                    self.bind("at", fits.select(row * lanes.into() + index, u64::MAX.into())),
                ));
            }
            "pause" => {
                let Some(nanoseconds) = arguments[0].as_constant() else {
                    return self.refuse("a pause takes a constant");
                };
                self.builder.push(Statement::Pause(nanoseconds as u32));
                return Ok(unit());
            }
            "subgroup_size" => u64::from(width).into(),
            "shuffle" => self.builder.shuffle(arguments.remove(0), arguments.remove(0).cast(Scalar::U32)),
            "ballot" => self.builder.ballot(arguments.remove(0)),
            _ => {
                self.writes += 1;
                if width > 1 {
                    self.builder.push(Statement::Subgroup(SubgroupOp::Barrier, None));
                }
                return Ok(unit());
            }
        }))
    }

    fn group_method(
        &mut self,
        name: &str,
        mut arguments: Vec<Value>,
        result: Option<SlotId>,
        site: Site,
    ) -> Flow<Value> {
        match name {
            "index" => return Ok(Value::Data(Expr::builtin(Builtin::GroupId, 0).cast(Scalar::U64))),
            "count" => return Ok(Value::Data(Expr::builtin(Builtin::GroupCount, 0).cast(Scalar::U64))),
            _ if !self.is_uniform() => {
                return self
                    .refuse(format!("`{name}` needs the whole group, so it cannot be within a phase"));
            }
            _ => {}
        }
        if let Some(Slot::Shared(element, len, sharing)) = result.map(|id| self.slot(id)) {
            let element = element.clone();
            let len = *len;
            let sharing = *sharing;
            return Ok(self.shared(&element, len, sharing, name == "shared"));
        }
        let operator = match (name, arguments.pop_if(|last| matches!(last, Value::Closure(..)))) {
            ("each", Some(Value::Closure(parameters, body))) => return self.each(parameters, body),
            (_, Some(Value::Closure(parameters, body))) => Operator::Closure(parameters, body),
            ("min", _) => Operator::Builtin(Op::Min),
            ("max", _) => Operator::Builtin(Op::Max),
            _ => Operator::Add,
        };
        let lanes = peel(arguments.remove(0));
        let Value::Lanes(own) = self.read(lanes.clone())? else {
            return self.refuse(format!("`{name}` needs a `Lanes`"));
        };
        let other =
            arguments.pop().map(|other| self.data(other)).transpose()?.map(|other| self.bind("value", other));
        if let ("scan_runs", Value::Place(lanes), Some(identity)) = (name, &lanes, &other) {
            let len = self.data(arguments.remove(0))?;
            if own.ty().size() > 0 {
                let prefix = self.scan_runs(operator, own, len, identity.clone())?;
                self.store(lanes, prefix)?;
            }
            return Ok(unit());
        }
        if own.ty().size() == 0 {
            return Ok(Value::Data(own));
        }
        if let ("broadcast", Some(source)) = (name, &other) {
            self.check(source.clone().less(u64::from(self.lanes()).into()), site);
            return Ok(Value::Data(
                self.on_one_lane(lane_id().cast(Scalar::U64).equals(source.clone()), |_| own),
            ));
        }

        let is_scan = matches!(name, "scan" | "prefix_sum" | "inclusive_scan");
        let scanned = self.scan(operator, own.clone(), is_scan)?;
        if let (Value::Place(lanes), true) = (lanes, is_scan) {
            let first = other.unwrap_or_else(|| Expr::zero(own.ty().clone()));
            let prefix = if name == "inclusive_scan" {
                scanned.inclusive
            } else {
                is_leader().select(first, scanned.exclusive)
            };
            self.store(&lanes, prefix)?;
        }
        Ok(Value::Data(scanned.total))
    }
}
