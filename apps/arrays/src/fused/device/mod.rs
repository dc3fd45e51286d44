//! A fused kernel in the typed form, for every device but the CPU: the loops around a program.
//!
//! A work-item has one element or several [`Lanes`], which as a value are a *pack*. Positions are `u32`.

mod arithmetic;
mod erf;
mod operands;

use operands::{Operands, Site, each_lane, lane_of, pack_type};
use wakeline_core::ir::{
    Access, Builder, Builtin, Expr, Loop, Op as Primitive, Place, Scalar, Statement, Unroll,
};
use wakeline_core::lang::Value;
use wakeline_core::{Error, Kernel, Result};

use super::Op;
use super::launch::{Form, GROUP, Key, Lanes, Sizes};
use crate::dtype::Rules;

/// The packs of each input that a work-item of a fold has in flight.
const IN_FLIGHT: Unroll = Unroll::By(4);
/// The members of a team that share the first round of combining its totals.
const GATHERERS: u32 = 16;

/// Its parameters are the [`Sizes`], the result, and then the [`Operands`].
pub(super) fn kernel(key: &Key) -> Result<Kernel> {
    let name = key.form.name();
    let dtype = key.program.dtype();
    let mut builder = Builder::new(name);
    let sizes = builder.value("sizes", Sizes::ty());
    let [outer, len, inner, splits, team, continues] = std::array::from_fn(|field| sizes.member(field));
    let element = match (key.form, key.lanes) {
        (Form::Columns(_), _) | (Form::Map, Lanes::Packed) => pack_type(dtype, key.lanes.width()),
        _ => dtype.ty(),
    };
    let out = builder.buffer("out", element, Access::Write);
    let operands = Operands::declare(&mut builder, key, out, len.clone());
    let item = builder.bind("item", Expr::global_id(0).cast(Scalar::U32));
    let frame =
        Frame { key, operands, item, outer, len, inner, splits, continues: continues.differs(0u32.into()) };
    match key.form {
        Form::Map => frame.map(&mut builder),
        Form::Rows(op) => {
            let cell = builder.bind("cell", frame.item.clone() / team.clone());
            let out = builder.element(out, cell.clone());
            frame.fold_rows(&mut builder, op, team, cell, out);
        }
        Form::Columns(op) => {
            let out = builder.element(out, frame.item.clone());
            frame.fold_columns(&mut builder, op, out);
        }
    }
    let program =
        builder.finish().map_err(|error| Error::Compile { kernel: name.into(), log: error.to_string() })?;
    Ok(Kernel::from_program(program))
}

/// What the code of every form can refer to: the work-item's position in the grid, and the fields of [`Sizes`].
struct Frame<'a> {
    key: &'a Key,
    operands: Operands<'a>,
    item: Expr,
    outer: Expr,
    len: Expr,
    inner: Expr,
    splits: Expr,
    continues: Expr,
}

impl Frame<'_> {
    fn width(&self) -> Expr {
        (self.key.lanes.width() as u32).into()
    }

    /// A work-item for each pack of the `len` elements.
    fn map(&self, builder: &mut Builder) {
        builder.when(self.item.clone().less(self.splits.clone()), |builder| {
            let site = self.operands.locate(builder, &self.item);
            let values = self.operands.values(builder, &site);
            self.operands.store(builder, &site, &values);
        });
        builder.when(self.item.clone().equals(self.splits.clone()), |builder| {
            self.each_of_short_pack(builder, &self.item, &self.len, |builder, site, lane, value| {
                builder.store(lane_of(&self.operands.output(builder, site), lane), value);
            });
        });
    }

    /// Folds neighbouring elements. A team of a power of two work-items gives one `cell` of the result, and a row's teams take turns
    /// along it. Unless there is one row, its length is a whole number of packs.
    fn fold_rows(&self, builder: &mut Builder, op: Op, team: Expr, cell: Expr, out: Place) {
        let member = builder.bind("member", Expr::builtin(Builtin::LocalId, 0) % team.clone());
        let row = builder.bind("row", cell.clone() / self.splits.clone());
        let turn = builder.bind("turn", cell % self.splits.clone() * team.clone() + member.clone());
        let has_row = builder.bind("has_row", row.clone().less(self.outer.clone()));
        let len = builder.bind("len", has_row.clone().select(self.len.clone(), 0u32.into()));
        let packs = builder.bind("packs", len.clone() / self.width());
        let start = builder.bind("start", row * packs.clone());

        let turns = [turn.clone(), packs.clone(), self.splits.clone() * team.clone()];
        let own = self.fold_packs(builder, op, turns, |at| start + at);
        let total = builder.variable("total", arithmetic::neutral(op, self.key.program.dtype()));
        let total = builder.place(total);
        each_lane(builder, self.key.lanes.width(), |builder, lane| {
            self.fold_into(builder, op, &total, lane_of(&own, lane).load());
        });
        builder.when(turn.equals(0u32.into()), |builder| {
            self.each_of_short_pack(builder, &packs, &len, |builder, _, _, value| {
                self.fold_into(builder, op, &total, value)
            });
        });

        self.fold_team(builder, op, team, member.clone(), &total);
        builder.when(member.equals(0u32.into()) & has_row, |builder| {
            let continued = arithmetic::combine(op, self.key.program.dtype(), out.load(), total.load());
            builder.store(out, self.continues.clone().select(continued, total.load()));
        });
    }

    /// Folds the totals of a team into that of its first member, in two rounds through shared memory.
    fn fold_team(&self, builder: &mut Builder, op: Op, team: Expr, member: Expr, total: &Place) {
        let totals = builder.shared("totals", total.ty.clone(), GROUP, Access::Write);
        let own = Expr::builtin(Builtin::LocalId, 0);
        let gather = |builder: &mut Builder, others: [Expr; 3]| {
            repeat(builder, "other", others, Unroll::Auto, |builder, other| {
                let theirs = builder.element(totals, own.clone() + other);
                self.fold_into(builder, op, total, theirs.load());
            });
        };
        builder.store(builder.element(totals, own.clone()), total.load());
        builder.push(Statement::Barrier);
        builder.when(member.clone().less(GATHERERS.into()), |builder| {
            gather(builder, [GATHERERS.into(), team.clone(), GATHERERS.into()]);
            builder.store(builder.element(totals, own.clone()), total.load());
        });
        builder.push(Statement::Barrier);
        builder.when(member.equals(0u32.into()), |builder| {
            gather(builder, [1u32.into(), Expr::op(Primitive::Min, [team, GATHERERS.into()]), 1u32.into()]);
        });
    }

    /// Folds elements that are `inner` apart, which is a whole number of packs. A work-item takes a pack of every `splits`-th row.
    fn fold_columns(&self, builder: &mut Builder, op: Op, out: Place) {
        let across = builder.bind("across", self.inner.clone() / self.width());
        let line = builder.bind("line", self.item.clone() / across.clone());
        let block = builder.bind("block", line.clone() / self.splits.clone());
        builder.when(block.clone().less(self.outer.clone()), |builder| {
            let start = builder.bind(
                "start",
                block * self.len.clone() * across.clone() + self.item.clone() % across.clone(),
            );
            let rows = [line % self.splits.clone(), self.len.clone(), self.splits.clone()];
            let own = self.fold_packs(builder, op, rows, |row| start + row * across);
            builder.when(self.continues.clone(), |builder| {
                each_lane(builder, self.key.lanes.width(), |builder, lane| {
                    let [earlier, own] = [&out, &own].map(|pack| lane_of(pack, lane.clone()));
                    let total = arithmetic::combine(op, self.key.program.dtype(), earlier.load(), own.load());
                    builder.store(own, total);
                });
            });
            builder.store(out, own.load());
        });
    }

    /// Folds, lane by lane, the packs at the `position` of each of `steps`.
    fn fold_packs(
        &self,
        builder: &mut Builder,
        op: Op,
        steps: [Expr; 3],
        position: impl FnOnce(Expr) -> Expr,
    ) -> Place {
        let dtype = self.key.program.dtype();
        let width = self.key.lanes.width();
        let own = builder.variable("own", Expr::zero(pack_type(dtype, width)));
        let own = builder.place(own);
        each_lane(builder, width, |builder, lane| {
            builder.store(lane_of(&own, lane), arithmetic::neutral(op, dtype))
        });
        repeat(builder, "at", steps, IN_FLIGHT, |builder, at| {
            let position = builder.bind("position", position(at));
            let site = self.operands.locate(builder, &position);
            let next = self.operands.values(builder, &site);
            each_lane(builder, width, |builder, lane| {
                self.fold_into(builder, op, &lane_of(&own, lane.clone()), lane_of(&next, lane).load());
            });
        });
        own
    }

    fn fold_into(&self, builder: &mut Builder, op: Op, total: &Place, term: Expr) {
        builder.store(total.clone(), arithmetic::combine(op, self.key.program.dtype(), total.load(), term));
    }

    /// Visits each lane and value of the pack at `position`, which has what whole packs leave of `len` elements. No memory lies
    /// behind its other lanes.
    fn each_of_short_pack(
        &self,
        builder: &mut Builder,
        position: &Expr,
        len: &Expr,
        visit: impl FnOnce(&mut Builder, &Site, Expr, Expr),
    ) {
        // With more axes, the last one is a whole number of packs.
        if self.key.lanes == Lanes::Packed && self.key.axes == 1 {
            let site = self.operands.locate(builder, position);
            let lanes = [0u32.into(), len.clone() % self.width(), 1u32.into()];
            repeat(builder, "lane", lanes, Unroll::By(1), |builder, lane| {
                let value = self.operands.one(builder, &site, &lane);
                visit(builder, &site, lane, value);
            });
        }
    }
}

/// Adds a loop whose counter goes from `start` up to `end` by `step`.
fn repeat(
    builder: &mut Builder,
    name: &str,
    [start, end, step]: [Expr; 3],
    unroll: Unroll,
    body: impl FnOnce(&mut Builder, Expr),
) {
    let counter = builder.variable(name, start);
    let value = builder.place(counter).load();
    let body = builder.block(|builder| body(builder, value.clone()));
    let mut repeated = Loop::new(value.clone().less(end), body);
    repeated.step = Some((counter, value + step));
    repeated.unroll = unroll;
    builder.push(Statement::Loop(repeated));
}
