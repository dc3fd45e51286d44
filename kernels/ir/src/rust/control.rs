//! Lowers branches, loops and jumps. A program can leave only its innermost loop, so a longer jump sets a flag.

use super::lowering::{Flow, Lowering, Stop, Value, unit};
use super::syntax::{Arm, LabelId, Limit, Node};
use crate::{Block, Expr, Loop, Statement, VariableId};

/// C compilers limit the depth of nested blocks, so a `match` with more arms is not lowered as `if` within `else`.
const MAX_NESTED_ARMS: usize = 16;
/// The label of such a `match`. The macro numbers its own from 1.
const LONG_MATCH: LabelId = 0;
/// The label of some of its arms.
const RUN_OF_ARMS: LabelId = LabelId::MAX;

/// A loop that a jump can leave or continue.
pub(super) struct Target {
    /// The depth of its function's call, and its label there.
    label: (usize, LabelId),
    result: Merge,
    is_left: bool,
    /// The flags of jumps to it from inner loops, to be declared at the start of a round. Each is with its `Break` or `Continue`.
    flags: Vec<(Statement, VariableId)>,
    /// What follows it, to carry on the jumps that pass through it.
    relays: Block,
}

/// The value of an expression that has several ends.
#[derive(Default)]
struct Merge {
    variable: Option<VariableId>,
    is_lanes: bool,
}

impl Lowering {
    /// Stores the value of one end.
    fn merge(&mut self, merge: &mut Merge, value: Value) -> Flow<()> {
        merge.is_lanes = matches!(value, Value::Lanes(_));
        let (Value::Data(data) | Value::Lanes(data)) = value else {
            return self.refuse(
                "an `if`, a `match` or an early `return` gives a slice or a reference, and not a plain value",
            );
        };
        let variable =
            merge.variable.get_or_insert_with(|| self.builder.undeclared("result", data.ty().clone(), true));
        self.builder.store(self.builder.place(*variable), data);
        Ok(())
    }

    /// Adds `statement`, whose ends have been merged, and gives its value.
    fn merged(&mut self, merge: &Merge, statement: Statement) -> Value {
        let Some(variable) = merge.variable else {
            self.builder.push(statement);
            return unit();
        };
        let result = self.builder.place(variable);
        self.builder.push(Statement::Declare(variable, Expr::zero(result.ty.clone())));
        self.builder.push(statement);
        if merge.is_lanes { Value::Lanes(result.load()) } else { Value::Data(result.load()) }
    }

    pub(super) fn branch(
        &mut self,
        condition: Expr,
        yes: impl FnOnce(&mut Self) -> Flow<Value>,
        no: impl FnOnce(&mut Self) -> Flow<Value>,
    ) -> Flow<Value> {
        if let Some(holds) = condition.as_constant() {
            return if holds != 0 { yes(self) } else { no(self) };
        }
        let yes = self.block(|this| {
            this.assume(&condition);
            yes(this)
        })?;
        let no = self.block(no)?;
        if let (([], Some(Value::Data(first))), ([], Some(Value::Data(second)))) =
            ((&yes.0[..], &yes.1), (&no.0[..], &no.1))
        {
            return Ok(Value::Data(condition.select(first.clone(), second.clone())));
        }
        let diverges = yes.1.is_none() && no.1.is_none();
        let mut merge = Merge::default();
        let mut blocks = [yes.0, no.0];
        for (block, value) in blocks.iter_mut().zip([yes.1, no.1]) {
            block.extend(self.block(|this| value.map_or(Ok(()), |value| this.merge(&mut merge, value)))?.0);
        }
        let [yes, no] = blocks;
        let value = self.merged(&merge, Statement::If(condition, yes, no));
        if diverges { Err(Stop::Diverged) } else { Ok(value) }
    }

    pub(super) fn arms(&mut self, subject: &Expr, arms: &[Arm]) -> Flow<Value> {
        if arms.len() > MAX_NESTED_ARMS {
            return self.arms_in_a_row(subject, arms);
        }
        let Some((arm, rest)) = arms.split_first() else { return Err(Stop::Diverged) };
        let matches = self.test_arm(subject, arm, rest.is_empty())?;
        self.branch(matches, |this| this.rvalue(&arm.body), |this| this.arms(subject, rest))
    }

    /// Each arm leaves a loop of one round. Some compilers nest all that follows a `break`, so each run of arms has a loop too.
    fn arms_in_a_row(&mut self, subject: &Expr, arms: &[Arm]) -> Flow<Value> {
        self.one_round(LONG_MATCH, |this| {
            for first in (0..arms.len()).step_by(MAX_NESTED_ARMS) {
                this.one_round(RUN_OF_ARMS, |this| {
                    for (position, arm) in arms.iter().enumerate().skip(first).take(MAX_NESTED_ARMS) {
                        let matches = this.test_arm(subject, arm, position + 1 == arms.len())?;
                        let take = |this: &mut Self| {
                            this.rvalue(&arm.body).and_then(|value| this.jump(LONG_MATCH, Some(value)))
                        };
                        this.branch(matches, take, |_| Ok(unit()))?;
                    }
                    this.jump(RUN_OF_ARMS, Some(unit()))
                })?;
            }
            Err(Stop::Diverged)
        })
    }

    /// Binds an arm's name, and gives the condition under which it is taken. rustc has checked that some arm matches.
    fn test_arm(&mut self, subject: &Expr, arm: &Arm, is_last: bool) -> Flow<Expr> {
        let mut matches = Expr::from(arm.ranges.is_empty() || is_last);
        for (low, high) in arm.ranges {
            matches = matches | self.is_within(subject, low, high)?;
        }
        self.bind_pattern(&arm.binding, Value::Data(subject.clone()))?;
        let Some(guard) = &arm.guard else { return Ok(matches) };
        let guarded = self.branch(matches, |this| this.rvalue(guard), |_| Ok(Value::Data(false.into())))?;
        self.data(guarded)
    }

    fn is_within(&mut self, subject: &Expr, low: &Limit, high: &Limit) -> Flow<Expr> {
        let mut value_of = |limit: &Limit| match limit {
            Limit::Open => Ok(None),
            Limit::Included(node) | Limit::Excluded(node) => self.data_of(node).map(Some),
        };
        let first = value_of(low)?;
        let last = value_of(high)?;
        let above = first.clone().map_or(true.into(), |first| first.at_most(subject.clone()));
        Ok(match (last, high) {
            (None, _) => above,
            (Some(end), Limit::Excluded(_)) => above & subject.clone().less(end),
            (Some(last), _) if first.as_ref() == Some(&last) => subject.clone().equals(last),
            (Some(last), _) => above & subject.clone().at_most(last),
        })
    }

    /// Adds `repeated` with the statements of `round` as its body. Unless it `is_bounded`, a failed check stops it.
    pub(super) fn add_loop(
        &mut self,
        label: LabelId,
        mut repeated: Loop,
        is_bounded: bool,
        round: impl FnOnce(&mut Self) -> Flow<Value>,
    ) -> Flow<Value> {
        let (result, flags, relays) = Default::default();
        self.targets.push(Target { label: (self.depth(), label), result, is_left: false, flags, relays });
        let lowered = self.block(round);
        let target = self.targets.pop().expect("it was pushed above");
        repeated.body =
            target.flags.iter().map(|&(_, flag)| Statement::Declare(flag, false.into())).collect();
        repeated.body.extend(lowered?.0);
        if !is_bounded {
            self.stop_on_failure(&mut repeated.body);
        }
        let diverges = repeated.condition == true.into() && !target.is_left;
        let value = self.merged(&target.result, Statement::Loop(repeated));
        self.builder.program.body.extend(target.relays);
        if diverges { Err(Stop::Diverged) } else { Ok(value) }
    }

    pub(super) fn while_loop(
        &mut self,
        label: LabelId,
        condition: Option<&Node>,
        body: &Node,
    ) -> Flow<Value> {
        self.add_loop(label, Loop::new(true.into(), Block::new()), false, |this| {
            if let Some(condition) = condition {
                let condition = this.data_of(condition)?;
                this.branch(!condition, |this| this.jump(label, Some(unit())), |_| Ok(unit()))?;
            }
            this.rvalue(body)
        })
    }

    /// A block that can be left early is a loop of one round.
    pub(super) fn labelled(&mut self, label: LabelId, body: &Node) -> Flow<Value> {
        self.one_round(label, |this| this.rvalue(body).and_then(|value| this.jump(label, Some(value))))
    }

    fn one_round(&mut self, label: LabelId, round: impl FnOnce(&mut Self) -> Flow<Value>) -> Flow<Value> {
        self.add_loop(label, Loop::new(true.into(), Block::new()), true, |this| {
            let outcome = round(this);
            // After a `panic!`, control falls through.
            if this.builder.program.body.last() != Some(&Statement::Break) {
                this.builder.push(Statement::Break);
            }
            outcome
        })
    }

    /// Leaves the loop `label` with `value`, or continues it if there is none.
    pub(super) fn jump(&mut self, label: LabelId, value: Option<Value>) -> Flow<Value> {
        let label = (self.depth(), label);
        let position =
            self.targets.iter().rposition(|target| target.label == label).expect("rustc has checked labels");
        let arrival = if value.is_some() { Statement::Break } else { Statement::Continue };
        if let Some(value) = value {
            let mut result = std::mem::take(&mut self.targets[position].result);
            self.merge(&mut result, value)?;
            self.targets[position].result = result;
            self.targets[position].is_left = true;
        }
        if position + 1 == self.targets.len() {
            self.builder.push(arrival);
            return Err(Stop::Diverged);
        }
        let flags = &mut self.targets[position].flags;
        if !flags.iter().any(|(known, _)| *known == arrival) {
            flags.push((
                arrival.clone(),
                self.builder.undeclared("is_leaving", crate::Scalar::Bool.into(), true),
            ));
        }
        let &(_, flag) = flags.iter().find(|(known, _)| *known == arrival).expect("it is there now");
        let flag = self.builder.place(flag);
        for (passed, target) in self.targets[position + 1..].iter_mut().enumerate() {
            let onward = if passed == 0 { arrival.clone() } else { Statement::Break };
            let relay = Statement::If(flag.load(), vec![onward], Block::new());
            if !target.relays.contains(&relay) {
                target.relays.push(relay);
            }
        }
        self.builder.store(flag, true.into());
        self.builder.push(Statement::Break);
        Err(Stop::Diverged)
    }
}
