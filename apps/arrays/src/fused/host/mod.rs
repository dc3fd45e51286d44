//! A fused kernel on the CPU: each thread runs the program one instruction at a time, on blocks that stay in its cache.

mod elementary;
mod evaluator;
mod fold;
mod loops;

use evaluator::{Evaluator, Work};
use wakeline_core::host::map_parallel;
use wakeline_core::{Arg, HostArgs, Kernel};

use super::Op;
use super::launch::{Form, Key, Sizes};
use super::program::{Instruction, Program};
use crate::DType;
use crate::dtype::Rules;
use crate::expr::{Bits, Scalar};

/// The elements of a block. A few of them in `f32` fit the nearest cache, and choosing a loop costs little beside running it.
const BLOCK: usize = 1024;
/// What a thread takes at a time.
pub(super) const TASK: usize = 64 * BLOCK;

const NO_FOLD: u32 = u32::MAX;

/// The host's kernel has no typed form, and takes the arguments of [`describe`] besides those of a device's.
/// Interpreting the typed form took about 1,000 times as long for `a*a + sin(a)*2` on 65,536 `f32`.
pub(super) fn kernel(key: &Key) -> Kernel {
    Kernel::new(key.form.name(), "", run)
}

/// The arguments that stand in for the typed form.
pub(super) fn describe<'a>(key: &Key) -> impl Iterator<Item = Arg<'a>> {
    let fold = if let Form::Rows(op) | Form::Columns(op) = key.form { op as u32 } else { NO_FOLD };
    let code = key.program.0.iter().map(|&Instruction { op, dtype, within, count, operands: [a, b, c] }| {
        Arg::value([op as u16, dtype.index() as u16, within.index() as u16, count.into(), a, b, c])
    });
    [Arg::value([key.program.0.len() as u32, key.axes as u32, fold])]
        .into_iter()
        .chain(code)
        .chain(key.masks.iter().map(|&mask| mask.into()))
}

pub(super) fn run(args: &mut HostArgs<'_>) {
    let (sizes, out, [len, axes, fold]): (Sizes, &mut [u8], [u32; 3]) =
        (args.value(), args.write(), args.value());
    let decode = |[op, dtype, within, count, operands @ ..]: [u16; 7]| Instruction {
        op: Op::ALL[usize::from(op)],
        dtype: DType::at(dtype.into()),
        within: DType::at(within.into()),
        count: count as u8,
        operands,
    };
    let program = Program((0..len).map(|_| decode(args.value())).collect());
    let masks = program.types_of(Op::Input).map(|_| args.value()).collect();
    let inputs = program.types_of(Op::Input).map(|_| args.read()).collect();
    let scalar = |dtype: DType| match dtype.size() {
        1 => bytemuck::cast([args.value::<u8>(); 16]),
        2 => bytemuck::cast([args.value::<u16>(); 8]),
        4 => bytemuck::cast([args.value::<u32>(); 4]),
        _ => bytemuck::cast([args.value::<u64>(); 2]),
    };
    let (scalars, count): (Vec<Bits>, _) = (
        program.types_of(Op::Scalar).map(scalar).collect(),
        (sizes.outer * sizes.len * sizes.inner) as usize,
    );
    let mut shape: Vec<_> = (1..axes).map(|_| args.value::<u32>() as usize).collect();
    shape.insert(0, count / shape.iter().product::<usize>());

    let size = program.dtype().size();
    let work = Work::new(program, &scalars, inputs, masks, shape);
    if fold != NO_FOLD {
        return fold::run(&work, Op::ALL[fold as usize], sizes, out);
    }
    in_tasks(&work, out, TASK * size, |evaluator, task, out| {
        for (first, out) in (task * TASK..).step_by(BLOCK).zip(out.chunks_mut(BLOCK * size)) {
            evaluator.write(first, out);
        }
    });
}

/// Hands out the numbered runs of `out`, to other threads too if there are several.
fn in_tasks<'w, T: Send>(
    work: &'w Work<'w>,
    out: &mut [T],
    run: usize,
    task: impl Fn(&mut Evaluator<'w>, usize, &mut [T]) + Sync,
) {
    if out.len() <= run {
        return task(&mut Evaluator::new(work), 0, out);
    }
    map_parallel(out.chunks_mut(run).enumerate(), |(number, out)| {
        task(&mut Evaluator::new(work), number, out)
    });
}

/// The value of a program that has no inputs.
pub(super) fn single(program: Program, scalars: &[Bits]) -> Scalar {
    let dtype = program.dtype();
    let work = Work::new(program, scalars, Vec::new(), Vec::new(), vec![1]);
    Scalar::from_bits(Evaluator::new(&work).values(0, 1), dtype)
}
