//! A function's syntax, as the macro leaves it.

#![allow(missing_docs, reason = "each node is the Rust construct of the same name")]

use super::Sharing;
use crate::Type;

/// A function, for one choice of its generic parameters.
#[derive(Debug)]
pub struct Function {
    pub name: &'static str,
    pub parameters: &'static [Pattern],
    pub body: &'static Node,
    pub slots: Vec<Slot>,
}

/// What rustc made of one part of a function.
#[derive(Debug)]
pub enum Slot {
    /// A value's type and bytes.
    Constant(Type, Vec<u8>),
    Type(Type),
    /// A shared array's element type and length.
    Shared(Type, usize, Sharing),
    Helper(fn() -> Function),
}

/// What a check says when it fails.
pub type Site = &'static str;
/// A position in [`Function::slots`].
pub type SlotId = usize;
/// The number of a binding within its function.
pub type LocalId = usize;
/// The number of a loop or a labelled block within its function.
pub type LabelId = usize;

#[derive(Debug)]
pub enum Node {
    Local(LocalId),
    Constant(SlotId),
    Let(&'static Pattern, &'static Node),
    /// Its value is that of its last node.
    Block(&'static [Node]),
    Unary(&'static str, &'static Node),
    Binary(&'static str, &'static [Node; 2], Site),
    /// The operator of a compound assignment, then the value and the place, which is the order of their evaluation.
    Assign(Option<&'static str>, &'static [Node; 2], Site),
    Reference {
        target: &'static Node,
        is_mutable: bool,
    },
    Dereference(&'static Node),
    /// The value behind any references.
    Read(&'static Node),
    Field(&'static Node, &'static str),
    Index(&'static [Node; 2], Site),
    /// A slice of the first node, from the second up to the third, if there is one.
    Window(&'static [Node], Site),
    Tuple(&'static [Node]),
    /// An array or a struct: the names of its members, and their values. A last value with no name gives the other fields.
    Compose(SlotId, &'static [&'static str], &'static [Node]),
    Repeat(SlotId, &'static Node),
    Range {
        ends: &'static [Node; 2],
        is_inclusive: bool,
    },
    If(&'static [Node; 3]),
    Match(&'static Node, &'static [Arm]),
    /// A `while` loop, or a `loop` if it has no condition.
    Loop(LabelId, Option<&'static Node>, &'static Node),
    For(LabelId, &'static Pattern, &'static Node, &'static Node),
    /// A block that a `break` can leave. A `return` is a `break` from one around the whole body.
    Labelled(LabelId, &'static Node),
    Break(LabelId, &'static Node),
    Continue(LabelId),
    Closure(&'static [Pattern], &'static Node),
    Call(SlotId, &'static [Node]),
    /// A method or a function that the language has, with the type of its result where that does not follow from its arguments.
    Builtin(&'static str, &'static [Node], Option<SlotId>, Site),
    Assert(&'static Node, Site),
    Panic(Site),
}

#[derive(Debug)]
pub enum Pattern {
    Wildcard,
    Name {
        id: LocalId,
        name: &'static str,
        is_mutable: bool,
    },
    Reference(&'static Pattern),
    /// A struct, a tuple or an array.
    Members(&'static [(&'static str, Pattern)]),
    /// A method's `self`, which takes the receiver by reference or by value, however that was written.
    Receiver {
        by_reference: bool,
        binding: &'static Pattern,
    },
}

#[derive(Debug)]
pub struct Arm {
    /// It matches a value in any of these ranges, or any value if there are none.
    pub ranges: &'static [(Limit, Limit)],
    pub binding: Pattern,
    pub guard: Option<Node>,
    pub body: Node,
}

/// One end of a range in a pattern.
#[derive(Debug)]
pub enum Limit {
    Open,
    Included(Node),
    Excluded(Node),
}
