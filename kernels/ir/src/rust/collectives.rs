//! Lowers reductions and scans over a group.
//!
//! All follow Sklansky's tree: at distance 1, 2, 4 and so on, a lane whose index has that bit set combines the last value of the
//! block before its own with its value. So the order of the operands is kept, and a result has the same bits on the host, with
//! shuffles of any width, and through shared memory.

use super::lowering::{Flow, Lowering};
use super::phases::lane_id;
use super::syntax::{Node, Pattern};
use crate::{Access, Block, Expr, Op, Place, Statement};

/// How two values are combined.
#[derive(Clone, Copy)]
pub(super) enum Operator {
    Add,
    Builtin(Op),
    Closure(&'static [Pattern], &'static Node),
}

/// What a scan gives each lane.
pub(super) struct Scanned {
    /// The combination of the values up to its own.
    pub(super) inclusive: Expr,
    /// That of the values before its own. Lane 0 gets an arbitrary one.
    pub(super) exclusive: Expr,
    pub(super) total: Expr,
}

/// The powers of two below `limit`.
fn distances(limit: u32) -> impl Iterator<Item = u32> {
    (0..u32::BITS).map(|level| 1 << level).take_while(move |&distance| distance < limit)
}

fn has_bit(position: &Expr, bit: u32) -> Expr {
    (position.clone() & bit.into()).differs(0u32.into())
}

/// Whether a position combines at this distance. For the total alone, only those do that end a block, or are the `last` of all. So
/// a user's operator gets just the operands that it gets on the host.
fn takes_part(position: &Expr, distance: u32, last: u32, needs_prefixes: bool) -> Expr {
    if needs_prefixes {
        return has_bit(position, distance);
    }
    let block = 2 * distance - 1;
    let ends_block = (position.clone() & block.into()).equals(block.into());
    if last & distance == 0 || last & block == block {
        ends_block
    } else {
        ends_block | position.clone().equals(last.into())
    }
}

/// The last position of the block of `distance` positions before that of `position`.
fn partner(position: &Expr, distance: u32) -> Expr {
    (position.clone() & (!(distance - 1)).into()) - 1u32.into()
}

impl Lowering {
    /// Replaces `own` with the combination of `earlier` and itself, in the lanes where `condition` holds.
    fn combine(&mut self, operator: Operator, condition: Expr, earlier: Expr, own: &Place) -> Flow<()> {
        let (statements, _) = self.block(|this| {
            let combined = match operator {
                Operator::Add => this.binary("+", earlier, own.load(), ""),
                Operator::Builtin(op) => Expr::op(op, [earlier, own.load()]),
                Operator::Closure(parameters, body) => {
                    let operands = [earlier, own.load()].map(super::lowering::Value::Data);
                    this.in_phase(parameters, body, operands.into())?.0
                }
            };
            this.builder.store(own.clone(), combined);
            Ok(())
        })?;
        self.builder.push(Statement::If(condition, statements, Block::new()));
        Ok(())
    }

    /// Scans the lanes' values. Unless it `needs_prefixes`, only the total is right.
    pub(super) fn scan(&mut self, operator: Operator, value: Expr, needs_prefixes: bool) -> Flow<Scanned> {
        let own = self.builder.variable("partial", value);
        let own = self.builder.place(own);
        let lanes = self.lanes();
        let width = self.builder.program.subgroup_size;
        let scope = self.shared_in_use();
        let scanned = if width > 1 && lanes.is_multiple_of(width) && lanes / width <= width {
            self.scan_by_shuffles(operator, &own, needs_prefixes)?
        } else {
            self.scan_in_shared_memory(operator, &own, lanes, needs_prefixes)?
        };
        self.builder.push(Statement::Barrier);
        self.release_shared(scope);
        Ok(scanned)
    }

    /// Gives each lane the combination of the values before its own in its run of `len`. The first of a run gets `identity`.
    pub(super) fn scan_runs(
        &mut self,
        operator: Operator,
        value: Expr,
        len: Expr,
        identity: Expr,
    ) -> Flow<Expr> {
        let divides = |len: &u64| len.is_power_of_two() && u64::from(self.lanes()).is_multiple_of(*len);
        let Some(len) = len.as_constant().filter(divides).map(|len| len as u32) else {
            return self
                .refuse("`scan_runs` needs a length that is a constant power of two, and divides the group");
        };
        let own = self.builder.variable("partial", value);
        let own = self.builder.place(own);
        let width = self.builder.program.subgroup_size;
        let exclusive = if len <= width {
            let position = self.builder.bind("position", lane_id() % width.into());
            for distance in distances(len) {
                let earlier = self.builder.shuffle(own.load(), partner(&position, distance));
                self.combine(operator, has_bit(&position, distance), earlier, &own)?;
            }
            self.builder.shuffle(own.load(), position - 1u32.into())
        } else {
            let scope = self.shared_in_use();
            let scanned = self.scan_in_shared_memory(operator, &own, len, true)?;
            self.builder.push(Statement::Barrier);
            self.release_shared(scope);
            scanned.exclusive
        };
        Ok((lane_id() % len.into()).equals(0u32.into()).select(identity, exclusive))
    }

    /// Scans each run of `len` lanes, which is the whole group or a power of two.
    fn scan_in_shared_memory(
        &mut self,
        operator: Operator,
        own: &Place,
        len: u32,
        needs_prefixes: bool,
    ) -> Flow<Scanned> {
        let lanes = self.lanes();
        let lane = lane_id();
        let partials = self.allocate("partials", &own.ty, lanes as usize, Access::Write);
        let own_slot = self.builder.element(partials, lane.clone());
        self.builder.store(own_slot.clone(), own.load());
        self.builder.push(Statement::Barrier);
        for distance in distances(len) {
            // The slots that are read belong to lanes without this bit, which write nothing now.
            let earlier = self.builder.element(partials, partner(&lane, distance)).load();
            let combines = takes_part(&lane, distance, len - 1, needs_prefixes);
            self.combine(operator, combines.clone(), earlier, own)?;
            self.builder.when(combines, |builder| builder.store(own_slot.clone(), own.load()));
            self.builder.push(Statement::Barrier);
        }
        let before = Expr::op(Op::Max, [lane, 1u32.into()]) - 1u32.into();
        let exclusive = self.builder.bind("before", self.builder.element(partials, before).load());
        let total = self.builder.bind("total", self.builder.element(partials, (lanes - 1).into()).load());
        Ok(Scanned { inclusive: own.load(), exclusive, total })
    }

    /// Each subgroup scans its own values, and then, for itself, the totals of all subgroups.
    fn scan_by_shuffles(&mut self, operator: Operator, own: &Place, needs_prefixes: bool) -> Flow<Scanned> {
        let width = self.builder.program.subgroup_size;
        let subgroups = self.lanes() / width;
        let position = self.builder.bind("position", lane_id() % width.into());
        let subgroup = self.builder.bind("subgroup", lane_id() / width.into());
        for distance in distances(width) {
            let earlier = self.builder.shuffle(own.load(), partner(&position, distance));
            self.combine(operator, takes_part(&position, distance, width - 1, needs_prefixes), earlier, own)?;
        }

        let totals = self.allocate("totals", &own.ty, subgroups as usize, Access::Write);
        let own_total = self.builder.element(totals, subgroup.clone());
        self.builder.when(position.clone().equals((width - 1).into()), |builder| {
            builder.store(own_total, own.load())
        });
        self.builder.push(Statement::Barrier);
        let held =
            self.builder.element(totals, Expr::op(Op::Min, [position.clone(), (subgroups - 1).into()]));
        let running = self.builder.variable("running", held.load());
        let running = self.builder.place(running);
        for distance in distances(subgroups) {
            if needs_prefixes {
                let earlier = self.builder.shuffle(running.load(), partner(&subgroup, distance));
                self.combine(operator, has_bit(&subgroup, distance), earlier, own)?;
            }
            let earlier = self.builder.shuffle(running.load(), partner(&position, distance));
            let combines = takes_part(&position, distance, subgroups - 1, needs_prefixes)
                & position.clone().less(subgroups.into());
            self.combine(operator, combines, earlier, &running)?;
        }

        let total = self.builder.shuffle(running.load(), (subgroups - 1).into());
        let mut exclusive = own.load();
        if needs_prefixes {
            let within = self.builder.shuffle(own.load(), position.clone() - 1u32.into());
            let across = self.builder.shuffle(running.load(), subgroup - 1u32.into());
            exclusive = self.builder.bind("before", position.equals(0u32.into()).select(across, within));
        }
        Ok(Scanned { inclusive: own.load(), exclusive, total })
    }
}
