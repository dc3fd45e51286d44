//! Lowers a kernel's entry point: its parameters, and the share of them that an item or a group gets.
//!
//! A launch passes, for each parameter in order, its buffer or its value, and after a buffer its length unless the kernel gets one
//! element of it. The shape of the launch follows, as a `U64` for each axis, and then the status word if there are checks.

use super::lowering::{Base, Flow, Location, Lowering, Stop, Value, Window};
use super::phases::{Group, lane_id};
use super::syntax::{Function, Site};
use super::usual::Usual;
use crate::error::{Result, bail};
use crate::{
    Access, Block, Builder, Builtin, Expr, Loop, MemoryId, Op, Program, Scalar, Statement, Type, Unroll,
};

/// One parameter of a kernel, after its `Item` or `Group`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Input {
    /// Its name in the source.
    pub name: &'static str,
    /// The type of its value, or of its buffer's elements.
    pub ty: Type,
    /// What the body gets.
    pub role: Role,
    /// How work-items may share its elements.
    pub sharing: Sharing,
    /// Whether it is behind `&mut`.
    pub is_mutable: bool,
    /// Whether it is marked `#[streamed]`.
    pub is_streamed: bool,
}

/// What a kernel's body gets for a parameter.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// A value from the launch.
    Value,
    /// The value with these bytes.
    Constant(Vec<u8>),
    /// A whole buffer.
    Slice,
    /// The only element of a buffer.
    Single,
    /// The element at its index.
    Each,
    /// The chunk at its index. The last may be short.
    Chunk(ChunkLen),
    /// The range between two offsets of the parameter at this position.
    Rows(usize, Site),
}

/// The length of a chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ChunkLen {
    /// A constant.
    Fixed(usize),
    /// The value of the parameter at this position.
    Parameter(usize),
}

/// How work-items may share elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Sharing {
    /// They are only read, or each has one owner.
    Plain,
    /// They are `Relaxed`.
    Relaxed,
    /// They are `Atomic`.
    Atomic,
}

/// A kernel's function, and how it is launched.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(unpredictable_function_pointer_comparisons, reason = "functions at one address give the same syntax")]
pub struct Entry {
    /// Gives its syntax.
    pub describe: fn() -> Function,
    /// Its parameters after the first.
    pub inputs: Vec<Input>,
    /// The axes of its shape.
    pub axes: usize,
    /// The size of its groups. `None` if its items run independently.
    pub lanes: Option<u32>,
}

/// The program of a kernel, in a new `builder`. One that `is_usual` suits only launches of at most
/// [`MAX_USUAL_LEN`](super::MAX_USUAL_LEN) items and elements, in which the slices at the returned positions have an element for
/// every item. If its shape has several axes, the grid may be shorter than the first, and each work-item then takes several positions
/// on that axis in a row.
pub fn lower(entry: &Entry, is_usual: bool, builder: impl Fn() -> Builder) -> Result<(Program, Vec<usize>)> {
    // Only a kernel that has checks pays for them. One that turns out to have none is lowered again, and is small as a rule.
    let mut has_checks = true;
    loop {
        let mut lowering = Lowering::new(builder());
        lowering.group = entry.lanes.map(Group::new);
        lowering.checks.usual = is_usual.then(Usual::default);
        match lowering.kernel((entry.describe)(), &entry.inputs, entry.axes, has_checks) {
            Err(Stop::Refused(error)) => return Err(error),
            Err(Stop::Diverged) => bail!("its entry point diverges"),
            Ok(()) if has_checks && lowering.builder.program.checks.is_empty() => has_checks = false,
            Ok(()) => {
                return Ok((lowering.builder.finish()?, lowering.checks.usual.unwrap_or_default().covering));
            }
        }
    }
}

/// A parameter as the launch passes it.
enum Passed {
    Value(Expr),
    Buffer(MemoryId, Expr),
}

impl Lowering {
    fn kernel(&mut self, function: Function, inputs: &[Input], axes: usize, has_checks: bool) -> Flow<()> {
        let passed: Vec<_> = inputs.iter().map(|input| self.declare(input)).collect();
        for (input, own) in inputs.iter().zip(&passed) {
            if let (true, Passed::Buffer(memory, _)) = (input.is_streamed, own) {
                self.builder.stream(*memory);
            }
        }
        let names = [&["count"][..], &["rows", "columns"], &["planes", "rows", "columns"]][axes - 1];
        let shape: Vec<_> = names.iter().map(|name| self.builder.value(name, Scalar::U64)).collect();
        self.keep_names();
        if has_checks {
            self.begin_checks();
        }
        if self.checks.usual.is_some() && axes > 1 {
            let narrow = |builtin| Expr::builtin(builtin, axes - 1).cast(Scalar::U32);
            let len = shape[0].clone().cast(Scalar::U32);
            let work_items = narrow(Builtin::GroupCount) * narrow(Builtin::GroupSize);
            let share = self.bind("share", (len.clone() - 1u32.into()) / work_items + 1u32.into());
            let own = narrow(Builtin::GroupId) * narrow(Builtin::GroupSize) + narrow(Builtin::LocalId);
            let counter = self.builder.variable("outer", own * share.clone());
            let outer = self.builder.place(counter).load();
            let end = self.bind("end", Expr::op(Op::Min, [outer.clone() + share, len]));
            let step = Some((counter, outer.clone() + 1u32.into()));
            let condition = outer.clone().less(end);
            let (body, _) =
                self.block(|this| this.run_item(function, inputs, &passed, shape, Some(outer)))?;
            let unroll = Unroll::By(1);
            self.builder.push(Statement::Loop(Loop { step, unroll, ..Loop::new(condition, body) }));
        } else {
            self.run_item(function, inputs, &passed, shape, None)?;
        }
        if let Some(usual) = &mut self.checks.usual {
            let mut body = std::mem::take(&mut self.builder.program.body);
            usual.narrow(&mut self.builder, &mut body);
            self.builder.program.body = body;
        }
        self.end_checks();
        Ok(())
    }

    /// Runs the kernel's function for one item or group. `outer` is its position on the first axis, if a loop gives that.
    fn run_item(
        &mut self,
        function: Function,
        inputs: &[Input],
        passed: &[Passed],
        shape: Vec<Expr>,
        outer: Option<Expr>,
    ) -> Flow<()> {
        let (first, index, is_inside) = self.locate(shape, outer);
        if let (Some(usual), Value::Item { position, shape, index }) = (&mut self.checks.usual, &first) {
            usual.note_item(position, shape, index);
            for (at, (input, own)) in inputs.iter().zip(passed).enumerate() {
                if let (Passed::Buffer(_, len), Role::Slice | Role::Chunk(_) | Role::Rows(..)) =
                    (own, &input.role)
                {
                    usual.note_buffer(len, matches!(input.role, Role::Slice).then_some(at), index);
                }
            }
        }
        let (mut body, _) = self.block(|this| {
            this.assume(&is_inside);
            let mut arguments = vec![first];
            for (input, own) in inputs.iter().zip(passed) {
                arguments.push(this.share(input, own, passed, &index)?);
            }
            this.call(function, arguments)
        })?;
        drop_last_barrier(&mut body);
        if self.group.is_none() {
            self.merge_checks(&mut body);
        }
        self.builder.push(Statement::If(is_inside, body, Block::new()));
        Ok(())
    }

    fn declare(&mut self, input: &Input) -> Passed {
        let ty = input.ty.clone();
        let access = match input.sharing {
            Sharing::Atomic => Access::Atomic,
            Sharing::Plain if !input.is_mutable => Access::Read,
            _ => Access::Write,
        };
        match &input.role {
            Role::Value | Role::Constant(_) if ty.size() == 0 => Passed::Value(Expr::zero(ty)),
            Role::Value => Passed::Value(self.builder.value(input.name, ty)),
            // The host function has no other way to get it, so a launch passes it all the same.
            Role::Constant(bytes) => {
                let passed = self.builder.value(input.name, ty.clone());
                Passed::Value(Expr::from_bytes(&ty, bytes).unwrap_or(passed))
            }
            Role::Single | Role::Each => {
                Passed::Buffer(self.builder.buffer(input.name, ty, access), 1u64.into())
            }
            Role::Slice | Role::Chunk(_) | Role::Rows(..) => {
                let memory = self.builder.buffer(input.name, ty, access);
                Passed::Buffer(memory, self.builder.value(&format!("{}_len", input.name), Scalar::U64))
            }
        }
    }

    /// The `Item` or the `Group`, its index, and whether it is within the launch's shape.
    fn locate(&mut self, shape: Vec<Expr>, outer: Option<Expr>) -> (Value, Expr, Expr) {
        let wide = |builtin, axis| Expr::builtin(builtin, axis).cast(Scalar::U64);
        if self.group.is_some() {
            self.checks.bounds.note_range(&lane_id(), (0, u64::from(self.lanes()) - 1));
            return (Value::Group, wide(Builtin::GroupId, 0), true.into());
        }
        let first = match (outer, shape.len()) {
            (Some(outer), _) => outer.cast(Scalar::U64),
            (None, 2) => {
                // The grid's third axis continues its second, which is short.
                let group =
                    wide(Builtin::GroupId, 2) * wide(Builtin::GroupCount, 1) + wide(Builtin::GroupId, 1);
                group * wide(Builtin::GroupSize, 1) + wide(Builtin::LocalId, 1)
            }
            (None, axes) => Expr::global_id(axes - 1),
        };
        let names = [&["index"][..], &["row", "column"], &["plane", "row", "column"]][shape.len() - 1];
        let ids = std::iter::once(first).chain((0..shape.len() - 1).rev().map(Expr::global_id));
        let position: Vec<_> = names.iter().zip(ids).map(|(name, id)| self.bind(name, id)).collect();
        let mut index = Expr::from(0u64);
        let mut is_inside = Expr::from(true);
        for (at, along) in position.iter().zip(&shape) {
            index = index * along.clone() + at.clone();
            is_inside = is_inside & at.clone().less(along.clone());
        }
        let index = self.bind("index", index);
        self.global_id = (shape.len() == 1).then(|| index.clone());
        (Value::Item { position, shape, index: index.clone() }, index, is_inside)
    }

    /// What the item or the group at `index` gets for a parameter. The launch has checked the lengths.
    fn share(&mut self, input: &Input, own: &Passed, all: &[Passed], index: &Expr) -> Flow<Value> {
        let (memory, len) = match own {
            Passed::Value(value) => return Ok(Value::Data(value.clone())),
            Passed::Buffer(memory, len) => (*memory, len.clone()),
        };
        let whole =
            Window { base: Base::Memory(memory, input.sharing), start: 0u64.into(), len: len.clone() };
        let element =
            |at| Location { sharing: input.sharing, ..Location::new(self.builder.element(memory, at)) };
        Ok(match input.role {
            Role::Single => Value::Reference(Box::new(Value::Place(element(0u64.into())))),
            Role::Each => Value::Reference(Box::new(Value::Place(element(index.clone())))),
            Role::Chunk(chunk_len) => {
                let chunk_len = match chunk_len {
                    ChunkLen::Fixed(chunk_len) => chunk_len.into(),
                    ChunkLen::Parameter(position) => match &all[position] {
                        Passed::Value(value) => value.clone(),
                        Passed::Buffer(..) => return self.refuse("the length of a chunk is a buffer"),
                    },
                };
                let start = self.bind(&format!("{}_start", input.name), index.clone() * chunk_len.clone());
                let own_len = Expr::op(Op::Min, [chunk_len, len - start.clone()]);
                Value::Slice(Window {
                    start,
                    len: self.bind(&format!("{}_chunk_len", input.name), own_len),
                    ..whole
                })
            }
            Role::Rows(position, site) => {
                let Passed::Buffer(offsets, _) = all[position] else {
                    return self.refuse("the offsets of rows are a value");
                };
                self.divided_by_offsets.push(memory);
                let [start, end] =
                    [0u64, 1].map(|step| self.builder.element(offsets, index.clone() + step.into()));
                Value::Slice(self.checked_window(
                    whole,
                    start.load().cast(Scalar::U64),
                    end.load().cast(Scalar::U64),
                    site,
                ))
            }
            _ => Value::Slice(whole),
        })
    }
}

/// Nothing follows the last statement, so it need not be a barrier.
fn drop_last_barrier(block: &mut Block) {
    match block.last_mut() {
        Some(Statement::Barrier) => drop(block.pop()),
        Some(Statement::If(_, yes, no)) => [yes, no].into_iter().for_each(drop_last_barrier),
        _ => {}
    }
}
