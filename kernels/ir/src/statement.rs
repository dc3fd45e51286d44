//! Statements.

use crate::{Expr, MemoryId, Place, VariableId};

/// Statements in order. A variable lives from its declaration to the end of its block.
pub type Block = Vec<Statement>;

/// One step of a work-item. An emitter must handle every case.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Statement {
    /// Declares a variable, with its first value. In a loop, it sets that value in each round.
    Declare(VariableId, Expr),
    /// Writes a value to a place.
    Store(Place, Expr),
    /// A condition, what runs if it holds, and what runs if not.
    If(Expr, Block, Block),
    /// A loop.
    Loop(Loop),
    /// Leaves the innermost loop.
    Break,
    /// Goes on to the step of the innermost loop.
    Continue,
    /// Waits for all work-items of the group, and makes their writes visible to each other, in buffers as in shared memory. All must reach it
    /// together. It may stand in a loop or a branch that they all take.
    Barrier,
    /// An atomic operation with relaxed ordering, on an integer or a float of 32 or 64 bits.
    Atomic {
        /// The operation.
        op: AtomicOp,
        /// The buffer or shared array.
        memory: MemoryId,
        /// The element, which must be in bounds.
        index: Expr,
        /// As many as [`AtomicOp::arity`] says.
        operands: Vec<Expr>,
        /// A declared variable that gets the element's old value.
        old: Option<VariableId>,
    },
    /// An operation that all work-items of a subgroup must reach together, and the declared variable that gets its result.
    /// It occurs only if the program's [`subgroup_size`](crate::Program::subgroup_size) is above 1.
    Subgroup(SubgroupOp, Option<VariableId>),
    /// Lets other work-items run for about this many nanoseconds, where the device can. It is only a hint.
    Pause(u32),
    /// Text for readers of the generated source.
    Comment(String),
}

/// Runs a body and then a step, for as long as a condition holds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Loop {
    /// What is tested before each round.
    pub condition: Expr,
    /// A round.
    pub body: Block,
    /// A variable and its next value, which it gets after each round, even one that ends in [`Statement::Continue`].
    pub step: Option<(VariableId, Expr)>,
    /// Advice for the device's compiler, which changes no result.
    pub unroll: Unroll,
}

/// How many rounds of a [`Loop`] the device's compiler should lay out as straight code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unroll {
    /// As many as it likes.
    Auto,
    /// All of them. They are few, and their number is a constant.
    Fully,
    /// This many at a time, so that their loads are in flight together. At 1, the code stays short.
    By(u32),
}

impl Loop {
    /// A loop with no step.
    pub fn new(condition: Expr, body: Block) -> Self {
        Self { condition, body, step: None, unroll: Unroll::Auto }
    }
}

/// What an atomic operation does to its element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AtomicOp {
    /// Leaves it as it is.
    Load,
    /// Replaces it, and gives no old value.
    Store,
    /// Replaces it.
    Swap,
    /// Replaces it with the second operand if it has the bits of the first.
    CompareAndSwap,
    /// Adds to it, as [`Op::Add`](crate::Op::Add) does.
    Add,
    /// Lowers it to the operand, as [`Op::Min`](crate::Op::Min) does.
    Min,
    /// Raises it to the operand, as [`Op::Max`](crate::Op::Max) does.
    Max,
    /// Clears the bits of an integer that the operand lacks.
    And,
    /// Sets bits of an integer.
    Or,
    /// Flips bits of an integer.
    Xor,
}

impl AtomicOp {
    /// The number of its operands.
    pub fn arity(self) -> usize {
        match self {
            Self::Load => 0,
            Self::CompareAndSwap => 2,
            _ => 1,
        }
    }
}

/// An exchange among the consecutive work-items that run in lockstep, such as a CUDA warp.
///
/// A group's work-items are counted with axis 0 changing fastest. A group that has these operations consists of whole subgroups.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum SubgroupOp {
    /// Gives the first `U32` as the work-item at the second one has it. That position counts modulo the subgroup's size.
    Shuffle(Expr, Expr),
    /// Gives a `U64` with a bit for each work-item in which the condition holds. Bit 0 is that of the subgroup's first.
    Ballot(Expr),
    /// Makes their writes visible to each other, and gives nothing.
    Barrier,
}

impl Statement {
    /// The blocks directly within it.
    pub fn blocks(&self) -> Vec<&Block> {
        match self {
            Self::If(_, yes, no) => vec![yes, no],
            Self::Loop(repeated) => vec![&repeated.body],
            _ => Vec::new(),
        }
    }

    /// The expressions directly within it.
    pub fn expressions(&self) -> Vec<&Expr> {
        match self {
            Self::Declare(_, value) | Self::If(value, ..) | Self::Subgroup(SubgroupOp::Ballot(value), _) => {
                vec![value]
            }
            Self::Store(place, value) => place.indices().chain([value]).collect(),
            Self::Loop(repeated) => {
                repeated.step.iter().map(|(_, next)| next).chain([&repeated.condition]).collect()
            }
            Self::Atomic { index, operands, .. } => operands.iter().chain([index]).collect(),
            Self::Subgroup(SubgroupOp::Shuffle(value, source), _) => vec![value, source],
            _ => Vec::new(),
        }
    }

    /// Whether `test` holds for it, or for any statement within it.
    pub fn any(&self, test: &dyn Fn(&Self) -> bool) -> bool {
        test(self) || self.blocks().into_iter().flatten().any(|inner| inner.any(test))
    }

    /// Whether it leaves or continues the loop around it.
    pub fn jumps(&self) -> bool {
        match self {
            Self::If(_, yes, no) => yes.iter().chain(no).any(Self::jumps),
            other => matches!(other, Self::Break | Self::Continue),
        }
    }

    /// Whether it is a group's barrier, or contains one.
    pub fn has_barrier(&self) -> bool {
        self.any(&|statement| *statement == Self::Barrier)
    }
}
