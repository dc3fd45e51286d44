//! Sharing the lines of a file among ranks, and one rank's lines among its threads.

use std::mem;
use std::ops::Range;

use rayon::prelude::*;

use crate::error::{Error, Parsed, Result};
use crate::host_memory;
use crate::input::Input;
use crate::lines::{Lines, line_boundary};
use crate::position::Position;

/// Bytes of text that are shared out among the parts at a time. A reader holds two such blocks.
pub(crate) const BLOCK_SIZE: usize = 4 << 20;

/// Tasks to a block: enough for threads to even out their load.
const TASKS_PER_BLOCK: usize = 64;

/// One of several disjoint parts of a file. Of text, it is a slice of every block.
#[derive(Clone, Copy)]
pub(crate) struct Share {
    pub(crate) part: usize,
    pub(crate) parts: usize,
    pub(crate) block_size: usize,
}

impl Share {
    pub(crate) const WHOLE: Self = Self { part: 0, parts: 1, block_size: BLOCK_SIZE };

    pub(crate) fn new(input: &Input, part: usize, parts: usize) -> Result<Self> {
        let path = input.path();
        if part >= parts {
            return Err(Error::new(
                path,
                format_args!("there is no part {part} of {parts}, counting from 0"),
            ));
        }
        if parts > 1 && !input.is_regular() {
            return Err(Error::new(path, "several ranks cannot read one pipe: save it to a file first"));
        }
        Ok(Self { part, parts, ..Self::WHOLE })
    }

    /// Where this part of `count` things starts and ends.
    pub(crate) fn bounds(self, count: u64) -> [u64; 2] {
        [self.part, self.part + 1].map(|part| (u128::from(count) * part as u128 / self.parts as u128) as u64)
    }

    /// Parses this share of the remaining lines on the current rayon pool, and returns the end of the file.
    ///
    /// `parse` fills an empty buffer from whole lines. `store` gets the buffers in order, up to the first error.
    pub(crate) fn read<T: Send>(
        self,
        lines: &mut Lines,
        is_data: fn(&[u8]) -> bool,
        parse: impl Fn(&[u8], Position, &mut Vec<T>) -> Result<()> + Sync,
        mut store: impl FnMut(&[T]) -> Parsed<()>,
    ) -> Result<Position> {
        let path = &lines.path().to_owned();
        let mut store = |parsed: Vec<Result<Vec<T>>>, spare: &mut Vec<Vec<T>>| {
            parsed.into_iter().try_for_each(|buffer| {
                let mut buffer = buffer?;
                store(&buffer).map_err(|cause| Error::new(path, cause))?;
                buffer.clear();
                spare.push(buffer);
                Ok(())
            })
        };

        let mut position = Position { line: lines.count() + 1, entry: 0 };
        let mut fetch = |block: &mut Vec<u8>| {
            lines.next_block(block, self.block_size).map(|()| self.tasks(block, is_data, &mut position))
        };
        let mut block = Vec::new();
        let mut next_block = Vec::new();
        let mut parsed = Vec::new();
        let mut spare = Vec::new();
        let mut fetched = fetch(&mut block);
        while let Some(tasks) = fetched.as_mut().ok().filter(|_| !block.is_empty()).map(mem::take) {
            let buffers: Vec<_> = tasks.iter().map(|_| spare.pop().unwrap_or_default()).collect();
            let parse = |((range, start), mut buffer): ((Range<usize>, _), _)| {
                parse(&block[range], start, &mut buffer).map(|()| buffer)
            };
            // While the pool parses this block, this thread stores the last one, and reads and cuts the next.
            let previous = mem::take(&mut parsed);
            rayon::in_place_scope(|scope| {
                scope.spawn(|_| parsed = tasks.into_par_iter().zip(buffers).map(parse).collect());
                fetched = fetch(&mut next_block);
                store(previous, &mut spare)
            })?;
            mem::swap(&mut block, &mut next_block);
        }
        store(parsed, &mut spare)?;
        fetched.map_err(|cause| Error::at_line(path, position.line, cause))?;
        Ok(position)
    }

    /// Cuts this part's piece of `block` into tasks, each with its start, and moves `position` past the block.
    fn tasks(
        self,
        block: &[u8],
        is_data: fn(&[u8]) -> bool,
        position: &mut Position,
    ) -> Vec<(Range<usize>, Position)> {
        let [mut start, end] = self.bounds(block.len() as u64).map(|at| line_boundary(block, at as usize));
        position.skip(&block[..start], is_data);
        let mut tasks = Vec::new();
        while start < end {
            let next = start + line_boundary(&block[start..end], self.block_size.div_ceil(TASKS_PER_BLOCK));
            tasks.push((start..next, *position));
            position.skip(&block[start..next], is_data);
            start = next;
        }
        position.skip(&block[end..], is_data);
        tasks
    }
}

/// Makes room in a result that may grow large.
pub(crate) fn reserve<T>(result: &mut Vec<T>, more: usize) -> Parsed<()> {
    host_memory::reserve(result, more).map_err(|shortage| shortage.to_string())
}

/// Extends a result that may grow large.
pub(crate) fn append<T>(result: &mut Vec<T>, items: impl ExactSizeIterator<Item = T>) -> Parsed<()> {
    reserve(result, items.len()).map(|()| result.extend(items))
}
