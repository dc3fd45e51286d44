//! Runs a program on one block after another.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};

use super::super::Op;
use super::super::program::Program;
use super::walker::{Block, Walker};
use super::{BLOCK, loops};
use crate::DType;
use crate::expr::{Bits, Scalar};

/// An [`Operand`](super::super::launch::Operand), as the host sees it.
#[derive(Clone, Copy)]
pub(super) enum Input<'a> {
    Buffer(&'a [u8]),
    Output,
    Positions(i64),
}

/// Where an instruction's values for a block are.
#[derive(Clone, Copy)]
enum Place {
    /// In a slot that is filled once with this value.
    Fixed(usize, Bits),
    /// In the input of this number, if they are neighbours there, or else in a slot of its own.
    Input(usize, usize),
    Slot(usize),
}

/// What all threads share.
pub(super) struct Work<'a> {
    program: &'a Program,
    inputs: Vec<(Input<'a>, Walker)>,
    shape: &'a [usize],
    places: Vec<Place>,
    slots: usize,
}

impl<'a> Work<'a> {
    /// A slot is used again after the last read of its value.
    pub(super) fn new(
        program: &'a Program,
        scalars: &[Bits],
        inputs: Vec<(Input<'a>, Walker)>,
        shape: &'a [usize],
    ) -> Self {
        let mut last_reads = vec![0; program.0.len()];
        for (at, instruction) in program.0.iter().enumerate() {
            instruction.operands().for_each(|operand| last_reads[operand] = at);
        }
        let mut places = Vec::new();
        let mut free = Vec::new();
        let mut slots = 0;
        for (at, instruction) in program.0.iter().enumerate() {
            let number = usize::from(instruction.operands[0]);
            let dtype = instruction.dtype;
            let mut fresh = || (slots, slots += 1).0;
            places.push(match instruction.op {
                Op::Input => match &inputs[number] {
                    (Input::Buffer(bytes), walker) if walker.is_fixed() => {
                        Place::Fixed(fresh(), std::array::from_fn(|at| bytes[at % dtype.size()]))
                    }
                    _ => Place::Input(number, fresh()),
                },
                Op::Scalar => Place::Fixed(fresh(), scalars[number]),
                Op::Halves => Place::Fixed(fresh(), Scalar::real(number as f64 / 2.0).to_bits(dtype)),
                _ => Place::Slot(free.pop().unwrap_or_else(fresh)),
            });
            for operand in instruction.operands() {
                if let (Place::Slot(slot), true) = (places[operand], last_reads[operand] == at) {
                    free.extend((!free.contains(&slot)).then_some(slot));
                }
            }
        }
        Self { program, inputs, shape, places, slots }
    }

    pub(super) fn dtype(&self) -> DType {
        self.program.dtype()
    }

    pub(super) fn shape(&self) -> &[usize] {
        self.shape
    }

    /// Whether an input's rows are not back to back.
    pub(super) fn has_gaps(&self) -> bool {
        self.inputs.iter().any(|(_, walker)| !walker.is_flat() && !walker.is_fixed())
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Line([u8; 64]);

/// One thread's slots.
pub(super) struct Evaluator<'a> {
    work: &'a Work<'a>,
    slots: Vec<Vec<Line>>,
    /// For each input, the block's values if they are read where they lie.
    in_place: Vec<Option<&'a [u8]>>,
    /// The length of the block.
    len: usize,
}

impl<'a> Evaluator<'a> {
    pub(super) fn new(work: &'a Work<'a>) -> Self {
        let widest = work.program.0.iter().fold(1, |most, instruction| instruction.dtype.size().max(most));
        let lines = (BLOCK.min(work.shape.iter().product()) * widest).div_ceil(size_of::<Line>());
        let mut slots = vec![vec![Line::zeroed(); lines]; work.slots];
        for (place, instruction) in work.places.iter().zip(&work.program.0) {
            if let Place::Fixed(slot, bits) = place {
                slots[*slot].fill(Line(std::array::from_fn(|at| bits[at & (instruction.dtype.size() - 1)])));
            }
        }
        Self { work, slots, in_place: vec![None; work.inputs.len()], len: 0 }
    }

    /// The values of a program that does not read its output, at up to a block of flat positions.
    pub(super) fn values(&mut self, first: usize, len: usize) -> &[u8] {
        self.load(&Block::new(self.work.shape, first, len), &[], 0);
        self.finish()
    }

    /// Writes a block's values along the output's walk. `out` is its span without the first `skipped` elements.
    pub(super) fn write(&mut self, block: &Block, walker: &Walker, out: &mut [u8], skipped: usize) {
        self.load(block, out, skipped);
        let last = self.work.places.len() - 1;
        let skipped_bytes = skipped * self.work.dtype().size();
        let Some(run) = walker.run_of(block) else {
            return walker.scatter(block, self.finish(), skipped, out);
        };
        let out = &mut out[run.start - skipped_bytes..run.end - skipped_bytes];
        if let Place::Slot(_) = self.work.places[last] {
            self.run(0..last);
            self.compute(last, out);
        } else {
            out.copy_from_slice(self.finish());
        }
    }

    fn load(&mut self, block: &Block, out: &[u8], skipped: usize) {
        self.len = block.len;
        for place in &self.work.places {
            let Place::Input(number, slot) = *place else { continue };
            let (input, walker) = &self.work.inputs[number];
            let slot = &mut self.slots[slot][..];
            match *input {
                Input::Buffer(bytes) => {
                    self.in_place[number] = walker.run_of(block).map(|run| &bytes[run]);
                    if self.in_place[number].is_none() {
                        walker.gather(block, bytes, 0, cast_slice_mut(slot));
                    }
                }
                Input::Output => walker.gather(block, out, skipped, cast_slice_mut(slot)),
                Input::Positions(first) => walker.count(block, first, cast_slice_mut(slot)),
            }
        }
    }

    fn finish(&mut self) -> &[u8] {
        self.run(0..self.work.places.len());
        self.read(self.work.places.len() - 1)
    }

    fn run(&mut self, instructions: Range<usize>) {
        for at in instructions {
            if let Place::Slot(slot) = self.work.places[at] {
                let mut out = std::mem::take(&mut self.slots[slot]);
                self.compute(
                    at,
                    &mut cast_slice_mut(&mut out)[..self.len * self.work.program.0[at].dtype.size()],
                );
                self.slots[slot] = out;
            }
        }
    }

    fn read(&self, at: usize) -> &[u8] {
        let in_slot =
            |slot: usize| &cast_slice(&self.slots[slot])[..self.len * self.work.program.0[at].dtype.size()];
        match self.work.places[at] {
            Place::Input(number, slot) => self.in_place[number].unwrap_or_else(|| in_slot(slot)),
            Place::Fixed(slot, _) | Place::Slot(slot) => in_slot(slot),
        }
    }

    fn compute(&self, at: usize, out: &mut [u8]) {
        let instruction = &self.work.program.0[at];
        let mut operands: [&[u8]; 3] = [&[]; 3];
        for (values, operand) in operands.iter_mut().zip(instruction.operands()) {
            *values = self.read(operand);
        }
        // A function of one number may share the loop of those of two.
        if instruction.count == 1 {
            operands[1] = operands[0];
        }
        loops::apply(instruction, operands, out);
    }
}
