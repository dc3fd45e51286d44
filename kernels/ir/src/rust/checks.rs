//! Checks, and the loops that a failed one must stop.

use super::bounds::Bounds;
use super::lowering::Lowering;
use super::syntax::Site;
use super::usual::Usual;
use crate::{Access, AtomicOp, Block, Expr, ExprKind, MemoryId, Op, Root, Scalar, Statement, VariableId};

/// The value of the variable `failed` while all is well.
const NONE_FAILED: u32 = u32::MAX;

#[derive(Default)]
pub(super) struct Checks {
    pub(super) bounds: Bounds,
    /// What a program for the usual launch may assume.
    pub(super) usual: Option<Usual>,
    /// Holds the lowest number of a check that has failed. Later failures tend to follow from that one.
    failed: Option<VariableId>,
    /// A word of shared memory that says whether a check has failed in any lane.
    pub(super) group_failed: Option<MemoryId>,
}

impl Lowering {
    /// Starts a kernel that has checks.
    pub(super) fn begin_checks(&mut self) {
        self.checks.failed = Some(self.builder.variable("failed", NONE_FAILED.into()));
    }

    /// Notes a failure unless `condition` holds. Returns the condition, or `true` if it always does.
    pub(super) fn check(&mut self, condition: Expr, site: Site) -> Expr {
        let condition = self.checks.bounds.simplify(condition);
        if condition == true.into()
            || self.checks.usual.as_mut().is_some_and(|usual| usual.assume_covered(&condition))
        {
            return true.into();
        }
        let sites = &mut self.builder.program.checks;
        let position = sites.iter().position(|known| known == site).unwrap_or_else(|| {
            sites.push(site.into());
            sites.len() - 1
        });
        if let Some(failed) = self.checks.failed.map(|failed| self.builder.place(failed)) {
            let lowest = Expr::op(Op::Min, [failed.load(), (position as u32 + 1).into()]);
            self.builder.when(!condition.clone(), |builder| builder.store(failed, lowest));
        }
        condition
    }

    /// Takes it as known, for the rest of the block, that `condition` holds.
    pub(super) fn assume(&mut self, condition: &Expr) {
        match condition.kind() {
            ExprKind::Select(first, second, no) if *no == false.into() => {
                self.assume(first);
                self.assume(second);
            }
            ExprKind::Op(_, operands) if operands.iter().all(|operand| self.builder.is_fixed(operand)) => {
                self.checks.bounds.facts.push(condition.clone());
            }
            _ => {}
        }
    }

    /// The condition of a statement that does nothing but check it.
    fn checked<'a>(&self, statement: &'a Statement) -> Option<&'a Expr> {
        let (Statement::If(fails, notes, otherwise), failed) = (statement, self.checks.failed?) else {
            return None;
        };
        match (fails.kind(), &notes[..], &otherwise[..]) {
            (ExprKind::Op(Op::Not, operands), [Statement::Store(place, _)], [])
                if place.root == Root::Variable(failed) =>
            {
                operands.first()
            }
            _ => None,
        }
    }

    /// Tests the checks before a statement together. If it is a store, it runs only if all hold, and so its loads need no guards.
    pub(super) fn merge_checks(&self, block: &mut Block) {
        let mut checks = Block::new();
        let mut conditions = Vec::new();
        for mut statement in std::mem::take(block) {
            if let Some(condition) = self.checked(&statement) {
                conditions.push(condition.clone());
                checks.push(statement);
                continue;
            }
            for inner in statement.blocks_mut() {
                self.merge_checks(inner);
            }
            let all_hold = || conditions.iter().cloned().fold(Expr::from(true), |all, one| all & one);
            match statement {
                Statement::Declare(..) | Statement::Comment(_) => {
                    block.push(statement);
                    continue;
                }
                _ if checks.len() < 2 => block.extend(checks.drain(..).chain([statement])),
                Statement::Store(..) => {
                    statement.rewrite(&|expr| match expr.kind() {
                        ExprKind::Select(guard, value, _) if conditions.contains(guard) => value.clone(),
                        _ => expr,
                    });
                    block.push(Statement::If(all_hold(), vec![statement], std::mem::take(&mut checks)));
                }
                _ => block.extend([
                    Statement::If(!all_hold(), std::mem::take(&mut checks), Block::new()),
                    statement,
                ]),
            }
            conditions.clear();
        }
        block.extend(checks);
    }

    fn has_failed(&self) -> Option<Expr> {
        self.checks.failed.map(|failed| self.builder.place(failed).load().differs(NONE_FAILED.into()))
    }

    /// Makes the loop with this `body` stop once a check has failed. Work-items that must stay together stop together.
    pub(super) fn stop_on_failure(&mut self, body: &mut Block) {
        let Some(has_failed) = self.has_failed() else { return };
        let outer = std::mem::take(&mut self.builder.program.body);
        let stops = if self.is_uniform() {
            self.vote_in_group(has_failed)
        } else if body
            .iter()
            .any(|statement| statement.any(&|inner| matches!(inner, Statement::Subgroup(..))))
        {
            self.builder.ballot(has_failed).differs(0u64.into())
        } else {
            has_failed
        };
        self.builder.when(stops, |builder| builder.push(Statement::Break));
        body.splice(..0, std::mem::replace(&mut self.builder.program.body, outer));
    }

    fn vote_in_group(&mut self, has_failed: Expr) -> Expr {
        let builder = &mut self.builder;
        let flag = self
            .checks
            .group_failed
            .get_or_insert_with(|| builder.shared("group_failed", Scalar::U32, 1, Access::Atomic));
        builder.when(has_failed, |builder| builder.push(store_atomically(*flag, 1u32.into())));
        builder.push(Statement::Barrier);
        let stops = builder.bind("stops", builder.element(*flag, 0u32.into()).load().differs(0u32.into()));
        builder.push(Statement::Barrier);
        stops
    }

    /// Ends a kernel: adds the status parameter, and the report of a failure to it.
    pub(super) fn end_checks(&mut self) {
        let (Some(failed), Some(has_failed)) = (self.checks.failed, self.has_failed()) else { return };
        let status = self.builder.buffer("status", Scalar::U32, Access::Atomic);
        let report = store_atomically(status, self.builder.place(failed).load());
        self.builder.when(has_failed, |builder| builder.push(report));
        if let Some(flag) = self.checks.group_failed {
            let clear = Statement::Store(self.builder.element(flag, 0u32.into()), 0u32.into());
            let start =
                [Statement::If(super::phases::is_leader(), vec![clear], Block::new()), Statement::Barrier];
            self.builder.program.body.splice(..0, start);
        }
    }
}

fn store_atomically(memory: MemoryId, value: Expr) -> Statement {
    Statement::Atomic { op: AtomicOp::Store, memory, index: 0u32.into(), operands: vec![value], old: None }
}
