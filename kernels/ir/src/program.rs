//! A whole kernel.

use crate::{Block, Expr, ExprKind, Scalar, Statement, Type};

/// The code of one work-item, with all that it declares. It comes from a [`Builder`](crate::Builder), which has checked its
/// types and scopes.
///
/// Each work-item of a launch runs the body once. Groups may run in any order, one after another or side by side, unless the device says that
/// they start in order. The work-items of a group may take turns too, as long as they meet at each [barrier](crate::Statement::Barrier) and
/// [subgroup operation](crate::Statement::Subgroup).
///
/// A backend walks it by matching on each [`Statement`](crate::Statement) and each [`ExprKind`](crate::ExprKind). This walk finds the operations that it needs:
///
/// ```
/// use wakeline_ir::{Access, Block, Builder, Expr, ExprKind, Op, Scalar};
///
/// fn in_expr(expr: &Expr, found: &mut Vec<Op>) {
///     for operand in expr.operands() {
///         in_expr(operand, found);
///     }
///     if let ExprKind::Op(op, _) = expr.kind() {
///         found.push(*op);
///     }
/// }
///
/// fn in_block(block: &Block, found: &mut Vec<Op>) {
///     for statement in block {
///         for expr in statement.expressions() {
///             in_expr(expr, found);
///         }
///         for inner in statement.blocks() {
///             in_block(inner, found);
///         }
///     }
/// }
///
/// let mut builder = Builder::new("negative_root");
/// let x = builder.buffer("x", Scalar::F32, Access::Write);
/// let first = builder.element(x, 0u32.into());
/// builder.store(first.clone(), -Expr::op(Op::Sqrt, [first.load()]));
/// let program = builder.finish()?;
///
/// let mut found = Vec::new();
/// in_block(&program.body, &mut found);
/// assert_eq!(found, [Op::Sqrt, Op::Neg]);
/// # Ok::<(), wakeline_ir::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Program {
    /// Its name in the source.
    pub name: String,
    /// What a launch passes, in order. Shared arrays are not among them.
    pub parameters: Vec<Parameter>,
    /// Its buffers and shared arrays, by [`MemoryId`].
    pub memories: Vec<Memory>,
    /// Its variables, by [`VariableId`].
    pub variables: Vec<Variable>,
    /// Its code.
    pub body: Block,
    /// The most work-items that a group of a launch has, if that is known.
    pub max_group_size: Option<u32>,
    /// A hint that this many of its largest groups should fit on a compute unit together.
    pub resident_groups: Option<u32>,
    /// Its arithmetic may take a subnormal `f32` for zero, and may give zero for one.
    pub may_flush_subnormals: bool,
    /// The size of subgroup that it was built for. At 1, it has no subgroup operations, and any device can run it.
    pub subgroup_size: u32,
    /// What each of its checks says when it fails. If there are any, the last parameter is a buffer of one `U32`, in which a
    /// failed check stores its position here plus one. The body has that store, and the core passes the buffer and reads it.
    pub checks: Vec<String>,
}

/// A function of values alone, from [`Builder::finish_routine`](crate::Builder::finish_routine). Such routines stand in for arithmetic
/// that a device lacks.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Routine {
    /// Its name, its parameters and its code, which has no memory and does not depend on the work-item. Its [`VariableId`]s count in its own
    /// variables, not in the caller's.
    pub program: Program,
    /// What it gives once that code has run. The variables of the body's outermost block are still in scope.
    pub result: Expr,
}

/// A position in [`Program::variables`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct VariableId(pub usize);

/// A position in [`Program::memories`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MemoryId(pub usize);

/// One argument of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Parameter {
    /// A buffer, without its length.
    Buffer(MemoryId),
    /// The bytes of a value. A `Bool` takes one. No statement declares or changes the variable.
    Value(VariableId),
}

/// A value that each work-item has for itself.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Variable {
    /// Its name in the source. It can be any text, and others may have the same.
    pub name: String,
    /// Its type, which has a size.
    pub ty: Type,
    /// Whether it may change after its declaration.
    pub is_mutable: bool,
}

/// Elements that many work-items can reach.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Memory {
    /// Its name in the source. It can be any text, and others may have the same.
    pub name: String,
    /// The type of an element.
    pub element: Type,
    /// Where it lies.
    pub space: Space,
    /// What the program does with it.
    pub access: Access,
    /// A hint that each element is read about once, and so should not displace other data from the cache.
    pub is_streamed: bool,
}

/// Where a [`Memory`] lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    /// In a buffer that the launch passes.
    Buffer,
    /// In each group's shared memory, with this many elements. The backend provides it, and its first values are arbitrary.
    Shared(usize),
}

/// What a program does with a [`Memory`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Access {
    /// It only loads.
    Read,
    /// It loads and stores.
    Write,
    /// It uses atomic operations. It may also load and store, where a barrier keeps those apart from them.
    Atomic,
}

impl Program {
    /// The bytes of shared memory that a group needs.
    pub fn shared_bytes(&self) -> usize {
        let mut end = 0usize;
        for memory in &self.memories {
            if let Space::Shared(len) = memory.space {
                end = end.next_multiple_of(memory.element.align()) + len * memory.element.size();
            }
        }
        end
    }

    /// Whether a value of this type occurs in it.
    pub fn uses(&self, scalar: Scalar) -> bool {
        fn occurs(scalar: Scalar, expr: &Expr) -> bool {
            matches!(expr.kind(), ExprKind::Call(routine, _) if routine.program.uses(scalar) || occurs(scalar, &routine.result))
                || expr.ty().contains(scalar)
                || expr.operands().into_iter().any(|operand| occurs(scalar, operand))
        }
        let is_used =
            |statement: &Statement| statement.expressions().into_iter().any(|expr| occurs(scalar, expr));
        self.variables.iter().any(|variable| variable.ty.contains(scalar))
            || self.memories.iter().any(|memory| memory.element.contains(scalar))
            || self.body.iter().any(|statement| statement.any(&is_used))
    }
}
