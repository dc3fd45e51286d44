//! A sum of many launches' results, taken as a tree so that its rounding error grows with the logarithm of their number.
//!
//! Terms are added into the lowest level. A level that has [`LONGEST_CHAIN`] terms becomes one term of the next, and the highest goes
//! into the result. A short sum has no levels, and its terms go straight into the result.

use wakeline_core::{Buffer, Result, View, ViewMut};

use super::launch::{MAX_ELEMENTS, fold_packed};
use super::{LONGEST_CHAIN, Op};
use crate::DType;
use crate::devices::Shard;
use crate::storage::runs;

pub(crate) struct Cascade<'a> {
    shard: &'a Shard,
    dtype: DType,
    levels: Vec<Buffer<u8>>,
}

impl<'a> Cascade<'a> {
    /// How many levels a sum of this many terms needs.
    pub(crate) fn levels_for(terms: usize) -> usize {
        (terms.max(2) - 1).ilog(LONGEST_CHAIN) as usize
    }

    /// It serves one sum after another, each of up to `bytes`.
    pub(crate) fn new(shard: &'a Shard, dtype: DType, levels: usize, bytes: usize) -> Result<Self> {
        // SAFETY: the first term of a level overwrites all that is read of it.
        let levels =
            (0..levels).map(|_| unsafe { shard.queue.alloc_uninit(bytes) }).collect::<Result<_>>()?;
        Ok(Self { shard, dtype, levels })
    }

    /// Where the term of this number goes, and whether it is added to what is there. [`carry`](Self::carry) must follow.
    pub(crate) fn target<'v>(
        &'v mut self,
        term: usize,
        result: ViewMut<'v, u8>,
        adds_to_result: bool,
    ) -> Result<(ViewMut<'v, u8>, bool)> {
        match self.levels.first_mut() {
            Some(lowest) => Ok((lowest.slice_mut(..result.len())?, !term.is_multiple_of(LONGEST_CHAIN))),
            None => Ok((result, adds_to_result || term > 0)),
        }
    }

    /// Passes on the levels that this term has filled, and after the last term all of them.
    pub(crate) async fn carry(
        &mut self,
        mut term: usize,
        is_last: bool,
        mut result: ViewMut<'_, u8>,
        adds_to_result: bool,
    ) -> Result<()> {
        let bytes = result.len();
        for level in 0..self.levels.len() {
            if !is_last && !(term + 1).is_multiple_of(LONGEST_CHAIN) {
                break;
            }
            term /= LONGEST_CHAIN;
            let (below, above) = self.levels.split_at_mut(level + 1);
            let (to, adds) = match above.first_mut() {
                Some(next) => (next.slice_mut(..bytes)?, !term.is_multiple_of(LONGEST_CHAIN)),
                None => ((&mut result).into(), adds_to_result || term > 0),
            };
            pass_on(self.shard, self.dtype, below[level].slice(..bytes)?, to, adds).await?;
        }
        Ok(())
    }
}

async fn pass_on(
    shard: &Shard,
    dtype: DType,
    from: View<'_, u8>,
    mut to: ViewMut<'_, u8>,
    adds: bool,
) -> Result<()> {
    for run in runs(from.len(), MAX_ELEMENTS * dtype.size()) {
        let shape = [1, 1, run.len() / dtype.size()];
        let out = ViewMut::from(&mut to).slice(run.clone())?;
        fold_packed(shard, dtype, Op::Add, from.slice(run)?, shape, adds, out).await?;
    }
    Ok(())
}
