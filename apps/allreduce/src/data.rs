//! One rank's buffers in a plan, addressed by their place in the whole array.

use std::ops::Range;

use wakeline_core::{Buffer, Completion, Queue, RawBuffer, Result, View, ViewMut};

use crate::Operands;
use crate::plan::{Plan, RankSet};

/// Where the first byte of the whole array would be in a rank's input, and in its output. Either may be outside the
/// buffer, so arithmetic on them wraps.
pub(crate) type Origins = [usize; 2];

/// Out of place, a buffer may hold only the rank's own shard. This is where the input and the output start in the whole.
fn starts(plan: &Plan, rank: usize, is_in_place: bool) -> [usize; 2] {
    let start =
        |rank_set| if rank_set == RankSet::Owner && !is_in_place { plan.shards.start(rank) } else { 0 };
    [plan.source, plan.target].map(start)
}

/// `buffers` are an input and an output, or one that is both.
pub(crate) fn origins(plan: &Plan, rank: usize, buffers: &[RawBuffer]) -> Origins {
    let [input, output] = starts(plan, rank, buffers.len() == 1);
    [buffers[0].address.wrapping_sub(input), buffers[buffers.len() - 1].address.wrapping_sub(output)]
}

pub(crate) struct Data<'a> {
    operands: Operands<'a, u8>,
    starts: [usize; 2],
}

impl<'a> Data<'a> {
    pub(crate) fn new(plan: &Plan, rank: usize, operands: impl Into<Operands<'a, u8>>) -> Self {
        let operands = operands.into();
        Self { starts: starts(plan, rank, operands.input.is_none()), operands }
    }

    /// `buffers` are as for [`origins`].
    pub(crate) fn of(plan: &Plan, rank: usize, buffers: &'a mut [Buffer<u8>]) -> Self {
        let (output, input) = buffers.split_last_mut().expect("a call has a buffer");
        Self::new(plan, rank, Operands { input: input.first().map(View::from), output: output.into() })
    }

    pub(crate) fn input(&self, range: Range<usize>) -> Result<View<'_, u8>> {
        self.operands
            .input
            .map_or_else(|| self.written(range.clone()), |input| input.slice(self.within(0, &range)))
    }

    pub(crate) fn output(&mut self, range: Range<usize>) -> Result<ViewMut<'_, u8>> {
        let range = self.within(1, &range);
        ViewMut::from(&mut self.operands.output).slice(range)
    }

    /// A range of the output, to read.
    pub(crate) fn written(&self, range: Range<usize>) -> Result<View<'_, u8>> {
        View::from(&self.operands.output).slice(self.within(1, &range))
    }

    /// Makes a range of the output the same as the input. In place, that takes no work.
    pub(crate) fn pass_through(&mut self, queue: &Queue, range: Range<usize>) -> Result<Option<Completion>> {
        let Some(input) = self.operands.input.filter(|_| !range.is_empty()) else { return Ok(None) };
        queue.copy(input.slice(self.within(0, &range))?, self.output(range)?).map(Some)
    }

    /// The input, unless it is the output, and the output.
    #[cfg(feature = "nccl")]
    pub(crate) fn buffers(&mut self) -> (Option<View<'_, u8>>, ViewMut<'_, u8>) {
        (self.operands.input, (&mut self.operands.output).into())
    }

    pub(crate) fn origins(&self) -> Origins {
        let output = View::from(&self.operands.output);
        let origin = |view: View<'_, u8>, start| view.raw().address.wrapping_sub(start);
        [origin(self.operands.input.unwrap_or(output), self.starts[0]), origin(output, self.starts[1])]
    }

    fn within(&self, buffer: usize, range: &Range<usize>) -> Range<usize> {
        if range.is_empty() {
            0..0
        } else {
            range.start - self.starts[buffer]..range.end - self.starts[buffer]
        }
    }
}
