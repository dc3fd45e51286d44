//! A fused kernel on the CPU: each thread runs the program one instruction at a time, on blocks that stay in its cache.

mod elementary;
mod evaluator;
mod fold;
mod loops;
mod sine;
mod walker;

use evaluator::{Evaluator, Input, Work};
use wakeline_core::host::map_parallel;
use wakeline_core::{Arg, HostArgs, Kernel};
use walker::{Block, Walker};

use super::Op;
use super::geometry::Geometry;
use super::launch::{Form, Key, Origin, Sizes};
use super::program::{Instruction, Program, Routine};
use crate::DType;
use crate::dtype::Rules;
use crate::expr::{Bits, Scalar};
use crate::storage::runs;
use crate::walk::Strides;

/// The elements of a block. A few of them in `f32` fit the nearest cache, and choosing a loop costs little beside running it.
const BLOCK: usize = 1024;
/// What a thread takes at a time.
pub(super) const TASK: usize = 64 * BLOCK;

/// From this length on, a block ends with its row, so that views are read and written where they lie.
const MIN_ROW_LEN: usize = 128;

const NO_FOLD: u32 = u32::MAX;

/// The host's kernel has no typed form, and takes the arguments of [`describe`] besides those of a device's.
/// Interpreting the typed form took about 1,000 times as long for `a*a + sin(a)*2` on 65,536 `f32`.
pub(super) fn kernel(key: &Key) -> Kernel {
    Kernel::new(key.form.name(), "", run)
}

/// The arguments that stand in for the typed form.
pub(super) fn describe<'a>(key: &Key, geometry: &Geometry) -> impl Iterator<Item = Arg<'a>> {
    let fold = if let Form::Rows(op) | Form::Columns(op) = key.form { op as u32 } else { NO_FOLD };
    let code = key.program.0.iter().map(|&Instruction { op, dtype, within, count, operands: [a, b, c] }| {
        Arg::value([op as u16, dtype.index() as u16, within.index() as u16, count.into(), a, b, c])
    });
    [Arg::value([key.program.0.len() as u32, key.axes as u32, fold])]
        .into_iter()
        .chain(code)
        .chain(key.origins.iter().map(|&origin| (origin as u32).into()))
        .chain(geometry.strides.iter().flatten().map(|&stride| (stride as i64).into()))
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
    let origins: Vec<u32> = program.types_of(Op::Input).map(|_| args.value()).collect();
    let mut strides: Vec<Strides> =
        (0..=origins.len()).map(|_| (0..axes).map(|_| args.value::<i64>() as isize).collect()).collect();
    let input = |&origin: &u32| match origin {
        _ if origin == Origin::Buffer as u32 => Input::Buffer(args.read()),
        _ if origin == Origin::Output as u32 => Input::Output,
        _ => Input::Positions(args.value()),
    };
    let inputs: Vec<_> = origins.iter().map(input).collect();
    let scalar = |dtype: DType| match dtype.size() {
        1 => bytemuck::cast([args.value::<u8>(); 16]),
        2 => bytemuck::cast([args.value::<u16>(); 8]),
        4 => bytemuck::cast([args.value::<u32>(); 4]),
        _ => bytemuck::cast([args.value::<u64>(); 2]),
    };
    let scalars: Vec<Bits> = program.types_of(Op::Scalar).map(scalar).collect();
    let count = (sizes.outer * sizes.len * sizes.inner) as usize;
    let mut shape: Vec<_> = (1..axes).map(|_| args.value::<u32>() as usize).collect();
    shape.insert(0, count / shape.iter().product::<usize>());

    let output = Walker::new(&shape, strides.pop().expect("the output has some"), program.dtype().size());
    let walkers = strides
        .into_iter()
        .zip(program.types_of(Op::Input))
        .map(|(strides, dtype)| Walker::new(&shape, strides, dtype.size()));
    let work = Work::new(&program, &scalars, inputs.into_iter().zip(walkers).collect(), &shape);
    if fold == NO_FOLD {
        map(&work, &output, out);
    } else {
        fold::run(&work, Op::ALL[fold as usize], sizes, out);
    }
}

/// The output's positions rise, so each task gets the part of its span up to the next task's first element.
fn map(work: &Work<'_>, output: &Walker, mut out: &mut [u8]) {
    let shape = work.shape();
    let row_len = shape[shape.len() - 1];
    let keeps_to_rows = row_len >= MIN_ROW_LEN && (work.has_gaps() || !output.is_flat());
    let mut tasks = Vec::new();
    for elements in runs(shape.iter().product(), TASK).collect::<Vec<_>>().into_iter().rev() {
        let skipped = output.position(&Block::new(shape, elements.start, 1));
        let own = out.split_off_mut(skipped * work.dtype().size()..).expect("it is within the span");
        tasks.push((elements, skipped, own));
    }
    tasks.reverse();
    in_tasks(work, tasks, |evaluator, (elements, skipped, out)| {
        let mut first = elements.start;
        while first < elements.end {
            let room = if keeps_to_rows { BLOCK.min(row_len - first % row_len) } else { BLOCK };
            let block = Block::new(shape, first, room.min(elements.end - first));
            evaluator.write(&block, output, out, skipped);
            first += block.len;
        }
    });
}

/// Runs the tasks, on other threads too if there are several.
fn in_tasks<'w, T: Send>(work: &'w Work<'w>, mut tasks: Vec<T>, run: impl Fn(&mut Evaluator<'w>, T) + Sync) {
    if tasks.len() == 1 {
        return run(&mut Evaluator::new(work), tasks.remove(0));
    }
    map_parallel(tasks, |task| run(&mut Evaluator::new(work), task));
}

/// The value of a routine that has no inputs.
pub(super) fn single(routine: &Routine) -> Scalar {
    let work = Work::new(&routine.program, &routine.scalars, Vec::new(), &[1]);
    Scalar::from_bits(Evaluator::new(&work).values(0, 1), routine.program.dtype())
}
