//! Runs a program on one block after another.

use bytemuck::{Pod, Zeroable};

use super::super::Op;
use super::super::program::Program;
use super::{BLOCK, loops};
use crate::DType;
use crate::expr::{Bits, Scalar};

/// Where an instruction's values for a block are.
#[derive(Clone, Copy)]
enum Place<'a> {
    /// In an input that has every element.
    Input(&'a [u8]),
    /// In a slot that is filled once with this value.
    Fixed(usize, Bits),
    Slot(usize),
}

/// What all threads share.
pub(super) struct Work<'a> {
    program: Program,
    inputs: Vec<&'a [u8]>,
    masks: Vec<u32>,
    shape: Vec<usize>,
    places: Vec<Place<'a>>,
    slots: usize,
}

impl<'a> Work<'a> {
    /// A slot is used again after the last read of its value.
    pub(super) fn new(
        program: Program,
        scalars: &[Bits],
        inputs: Vec<&'a [u8]>,
        masks: Vec<u32>,
        shape: Vec<usize>,
    ) -> Self {
        let mut last_reads = vec![0; program.0.len()];
        program.0.iter().enumerate().for_each(|(at, instruction)| {
            instruction.operands().for_each(|operand| last_reads[operand] = at)
        });
        let mut places = Vec::new();
        let mut free = Vec::new();
        let mut slots = 0;
        for (at, instruction) in program.0.iter().enumerate() {
            let number = usize::from(instruction.operands[0]);
            let dtype = instruction.dtype;
            let mut fresh = || (slots, slots += 1).0;
            places.push(match instruction.op {
                Op::Input if masks[number].count_ones() as usize == shape.len() => {
                    Place::Input(inputs[number])
                }
                Op::Input if masks[number] == 0 => {
                    Place::Fixed(fresh(), std::array::from_fn(|at| inputs[number][at % dtype.size()]))
                }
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
        Self { program, inputs, masks, shape, places, slots }
    }

    pub(super) fn dtype(&self) -> DType {
        self.program.dtype()
    }

    /// Copies the values of a broadcast input, from a flat position on, one run along the last axis at a time.
    fn spread<const SIZE: usize>(&self, input: usize, mut first: usize, out: &mut [u8]) {
        let values = self.inputs[input].as_chunks::<SIZE>().0;
        let mut out = out.as_chunks_mut::<SIZE>().0;
        let last = self.shape.len() - 1;
        let mut indices = [0; 32];
        let mut strides = [0; 32];
        let mut stride = 1;
        let mut from = 0;
        for (axis, &len) in self.shape.iter().enumerate().rev() {
            indices[axis] = first % len;
            first /= len;
            if self.masks[input] >> axis & 1 == 1 {
                strides[axis] = stride;
                from += indices[axis] * stride;
                stride *= len;
            }
        }
        while !out.is_empty() {
            let run = out
                .split_off_mut(..out.len().min(self.shape[last] - indices[last]))
                .expect("it is no longer");
            if strides[last] == 0 {
                run.fill(values[from])
            } else {
                run.copy_from_slice(&values[from..][..run.len()])
            }
            from -= std::mem::take(&mut indices[last]) * strides[last];
            for axis in (0..last).rev() {
                indices[axis] += 1;
                from += strides[axis];
                if indices[axis] < self.shape[axis] {
                    break;
                }
                from -= std::mem::take(&mut indices[axis]) * strides[axis];
            }
        }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Line([u8; 64]);

/// One thread's slots.
pub(super) struct Evaluator<'a> {
    work: &'a Work<'a>,
    slots: Vec<Vec<Line>>,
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
        Self { work, slots }
    }

    /// The program's values at up to a block of flat positions.
    pub(super) fn values(&mut self, first: usize, len: usize) -> &[u8] {
        let last = self.work.places.len() - 1;
        (0..=last).for_each(|at| self.step(at, first, len));
        self.read(last, first, len)
    }

    /// The same, straight into `out`.
    pub(super) fn write(&mut self, first: usize, out: &mut [u8]) {
        let last = self.work.places.len() - 1;
        let len = out.len() / self.work.dtype().size();
        (0..last).for_each(|at| self.step(at, first, len));
        match self.work.places[last] {
            Place::Slot(_) => self.compute(last, first, len, out),
            _ => out.copy_from_slice(self.read(last, first, len)),
        }
    }

    fn step(&mut self, at: usize, first: usize, len: usize) {
        if let Place::Slot(slot) = self.work.places[at] {
            let mut out = std::mem::take(&mut self.slots[slot]);
            self.compute(
                at,
                first,
                len,
                &mut bytemuck::cast_slice_mut(&mut out)[..len * self.work.program.0[at].dtype.size()],
            );
            self.slots[slot] = out;
        }
    }

    fn read(&self, at: usize, first: usize, len: usize) -> &[u8] {
        let size = self.work.program.0[at].dtype.size();
        match self.work.places[at] {
            Place::Input(all) => &all[first * size..][..len * size],
            Place::Fixed(slot, _) | Place::Slot(slot) => {
                &bytemuck::cast_slice(&self.slots[slot])[..len * size]
            }
        }
    }

    fn compute(&self, at: usize, first: usize, len: usize, out: &mut [u8]) {
        let work = self.work;
        let instruction = &self.work.program.0[at];
        if instruction.op == Op::Input {
            let spread = [
                Work::spread::<1>,
                Work::spread::<2>,
                Work::spread::<4>,
                Work::spread::<8>,
                Work::spread::<16>,
            ];
            return spread[instruction.dtype.size().ilog2() as usize](
                work,
                instruction.operands[0].into(),
                first,
                out,
            );
        }
        // One that has fewer operands ignores the rest, so its first stands in.
        let operand = |position: u8| {
            self.read(instruction.operands[usize::from(position % instruction.count)].into(), first, len)
        };
        loops::apply(instruction, [0, 1, 2].map(operand), out);
    }
}
