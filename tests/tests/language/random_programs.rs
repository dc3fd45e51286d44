//! Seeded random programs in the typed form, on each device against the interpreter.

use wakeline::ir::interpreter::{self, Argument};
use wakeline::ir::{
    Access, AtomicOp, Builder, Builtin, Expr, Loop, MemoryId, Op, Place, Program, Scalar, Statement, Type,
};
use wakeline::{Dialect, Grid, Kernel, args};
use wakeline_tests::{Random, on_every_lowering, seeds};

use crate::fetch;

const LANES: u32 = 32;
const GROUPS: usize = 4;
const ITEMS: usize = GROUPS * LANES as usize;

const NUMBERS: [Scalar; 12] = {
    use Scalar::*;
    [I8, I16, I32, I64, U8, U16, U32, U64, F16, Bf16, F32, F64]
};

struct Generator {
    random: Random,
    /// The scalars in scope that can be read and written.
    places: Vec<Place>,
    /// A hash of what the work-item has computed, which is its result.
    hash: Place,
    shared: MemoryId,
    total: MemoryId,
}

impl Generator {
    fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.random.below(options.len())].clone()
    }

    fn leaf(&mut self, scalar: Scalar) -> Expr {
        if self.random.below(4) == 0 {
            let (integer, float) =
                (self.random.bits() as i64 >> self.random.below(64), self.random.values(1)[0] * 50.0);
            return if scalar.is_float() { Expr::from(float) } else { Expr::from(integer) }.cast(scalar);
        }
        self.pick(&self.places.clone()).load().cast(scalar)
    }

    fn condition(&mut self, depth: u32) -> Expr {
        if depth > 0 && self.random.below(3) == 0 {
            let op = self.pick(&[Op::And, Op::Or, Op::Xor]);
            return Expr::op(op, [self.condition(depth - 1), !self.condition(depth - 1)]);
        }
        let (op, scalar) = (self.pick(&[Op::Lt, Op::Le, Op::Lt, Op::Ne]), self.pick(&NUMBERS));
        Expr::op(op, [self.number(scalar, depth), self.number(scalar, depth)])
    }

    fn number(&mut self, scalar: Scalar, depth: u32) -> Expr {
        let Some(depth) = depth.checked_sub(1) else { return self.leaf(scalar) };
        match self.random.below(8) {
            0 => self.condition(depth).select(self.number(scalar, depth), self.number(scalar, depth)),
            1 => {
                let from = self.pick(&NUMBERS);
                self.number(from, depth).cast(scalar)
            }
            _ => {
                // The sign of a NaN, and that of the lesser of two zeros, are left open.
                let is_open = |op: &Op| scalar.is_float() && matches!(op, Op::Copysign | Op::Min | Op::Max);
                let suits = |op: &Op| {
                    op.is_exact() && op.accepts(scalar) && op.result(scalar) != Scalar::Bool && !is_open(op)
                };
                let op = self.pick(&Op::ALL.iter().copied().filter(suits).collect::<Vec<_>>());
                let operands: Vec<_> = (0..op.arity()).map(|_| self.number(scalar, depth)).collect();
                Expr::op(op, operands).cast(scalar)
            }
        }
    }

    fn absorb(&mut self, builder: &mut Builder, value: Expr) {
        let value = builder.bind("value", value);
        let scalar = value.ty().scalar().unwrap();
        let bits = value
            .clone()
            .equals(value.clone())
            .select(value.bitcast(scalar.unsigned()).cast(Scalar::U64), 1u64.into());
        builder.store(
            self.hash.clone(),
            (self.hash.load() ^ bits) * 0x9e37_79b9_7f4a_7c15u64.into() + (self.hash.load() >> 29u32.into()),
        );
    }

    /// Statements for which all lanes are together if `is_uniform`. They may jump if `counter` is that of a loop whose lanes are as together.
    fn statements(&mut self, builder: &mut Builder, depth: u32, is_uniform: bool, can_jump: bool) {
        let scope = self.places.len();
        for _ in 0..2 + self.random.below(3) {
            let scalar = self.pick(&NUMBERS);
            let value = self.number(scalar, 3);
            let stays_uniform = is_uniform && self.random.below(3) > 0;
            let by_group = (Expr::builtin(Builtin::GroupId, 0)
                + Expr::from(self.random.below(4)).cast(Scalar::U32))
                % 3u32.into();
            match self.random.below(if depth == 0 { 5 } else { 9 }) {
                0 => {
                    let ty = Type::structure(
                        "Record",
                        1,
                        vec![("tag", Scalar::U8.into()), ("values", Type::array(scalar, 3))],
                    );
                    let values = Expr::compose(
                        Type::array(scalar, 3),
                        vec![value, self.leaf(scalar), self.leaf(scalar)],
                    );
                    let record = builder
                        .variable("record", Expr::compose(ty, vec![self.number(Scalar::U8, 1), values]));
                    let (record, index) =
                        (builder.place(record), builder.bind("index", self.leaf(Scalar::U32) % 3u32.into()));
                    self.places.extend([record.clone().member(0), record.member(1).index(index)]);
                }
                1 => {
                    let place = self.pick(&self.places.clone());
                    self.absorb(builder, value.clone());
                    builder.store(place.clone(), value.cast(place.ty.scalar().unwrap()));
                }
                2 if is_uniform => {
                    builder.store(
                        builder.element(self.shared, Expr::builtin(Builtin::LocalId, 0)),
                        self.hash.load(),
                    );
                    builder.push(Statement::Barrier);
                    self.absorb(
                        builder,
                        builder.element(self.shared, value.cast(Scalar::U32) % LANES.into()).load(),
                    );
                    builder.push(Statement::Barrier);
                }
                3 if can_jump => {
                    let (condition, jump) =
                        (self.condition(1), self.pick(&[Statement::Break, Statement::Continue]));
                    builder
                        .when(if is_uniform { by_group.equals(0u32.into()) } else { condition }, |builder| {
                            builder.push(jump)
                        });
                }
                4 => drop(builder.atomic(
                    AtomicOp::Add,
                    self.total,
                    0u32.into(),
                    vec![value.cast(Scalar::U32)],
                )),
                5 | 6 => {
                    let condition =
                        if stays_uniform { by_group.differs(0u32.into()) } else { self.condition(2) };
                    let can_jump = can_jump && stays_uniform == is_uniform;
                    let [yes, no] = [(); 2].map(|()| {
                        builder.block(|builder| self.statements(builder, depth - 1, stays_uniform, can_jump))
                    });
                    builder.push(Statement::If(condition, yes, no));
                }
                7 | 8 => {
                    let rounds = builder.bind(
                        "rounds",
                        if stays_uniform { by_group } else { value.cast(Scalar::U32) % 4u32.into() },
                    );
                    let counter = builder.variable("round", 0u32.into());
                    let round = builder.place(counter).load();
                    let body =
                        builder.block(|builder| self.statements(builder, depth - 1, stays_uniform, true));
                    let mut repeated = Loop::new(round.clone().less(rounds), body);
                    repeated.step = Some((counter, round + 1u32.into()));
                    builder.push(Statement::Loop(repeated));
                }
                _ => self.absorb(builder, value),
            }
        }
        self.places.truncate(scope);
    }
}

fn program(seed: u64) -> Program {
    let mut builder = Builder::new("random");
    let input = builder.buffer("input", Scalar::U64, Access::Read);
    let output = builder.buffer("output", Scalar::U64, Access::Write);
    let total = builder.buffer("total", Scalar::U32, Access::Atomic);
    let shared = builder.shared("exchange", Scalar::U64, LANES as usize, Access::Write);
    let own = builder.element(input, Expr::global_id(0)).load();
    let mut places = Vec::new();
    for (name, first) in [
        ("wide", own.clone()),
        ("small", own.clone().cast(Scalar::I8)),
        ("real", own.clone().cast(Scalar::I16).cast(Scalar::F32) / 97f32.into()),
    ] {
        let variable = builder.variable(name, first);
        places.push(builder.place(variable));
    }
    let hash = builder.variable("hash", own);
    let mut generator =
        Generator { random: Random::new(seed), places, hash: builder.place(hash), shared, total };
    for _ in 0..2 {
        generator.statements(&mut builder, 3, true, false);
    }
    builder.store(builder.element(output, Expr::global_id(0)), generator.hash.load());
    builder.finish().unwrap()
}

#[test]
fn random_programs_compute_what_the_interpreter_does() {
    on_every_lowering(async |device| {
        let queue = device.queue()?;
        for seed in seeds(6) {
            let (program, mut random) = (program(seed), Random::new(seed));
            let input: Vec<u64> = (0..ITEMS).map(|_| random.bits()).collect();
            let (mut hashes, mut sum) = (vec![0u64; ITEMS], [0u32]);
            let mut arguments = [
                Argument::Read(bytemuck::cast_slice(&input)),
                Argument::Write(bytemuck::cast_slice_mut(&mut hashes)),
                Argument::Write(bytemuck::cast_slice_mut(&mut sum)),
            ];
            interpreter::run(&program, [GROUPS, 1, 1], [LANES, 1, 1], &mut arguments).unwrap();
            let (kernel, input) = (Kernel::from_program(program), queue.upload_new(input)?);
            let (mut output, mut total) = (device.alloc::<u64>(ITEMS)?, device.alloc::<u32>(1)?);

            // SAFETY: the interpreter has run it within these bounds, and barriers part its writes from its reads.
            unsafe {
                queue.launch(
                    &device.load(&kernel).await?,
                    Grid::covering(ITEMS, LANES),
                    args![&input, &mut output, &mut total],
                )
            }?;

            let found = (fetch(&queue, &output).await?, fetch(&queue, &total).await?);
            assert!(
                found == (hashes, sum.into()),
                "seed {seed} differs:\n{}",
                kernel.source(Dialect::OpenCl)?
            );
        }
        Ok(())
    });
}
