//! Mesa's software device, lavapipe, whose compiler has two limits past which it computes wrongly and says nothing.
//!
//! It gives a work-item 65,535 rounds for all its loops together, and then ends each loop at once. So there a shader ends with a loop of a few
//! rounds, and raises the context's alarm if that is cut short. And it ignores the conditions of blocks that are nested over 80 deep.

use wakeline_core::ir::{Block, Program, Statement};
use wakeline_core::{Error, Result};

/// It leaves room for the blocks of routines.
const MAX_DEPTH: usize = 64;

/// The declaration and the statements.
pub(crate) const CHECK: [&str; 2] = [
    "@group(0) @binding(1) var<storage, read_write> alarm: u32;\n",
    "    var rounds = 0u;
    loop { rounds += 1u; if rounds == 8u + parameters[0].x { break; } }
    if rounds < 8u + parameters[0].y { alarm = 1u; }
",
];

pub(crate) const CUT_SHORT: &str = "a work-item's loops took more than 65,535 rounds in all, where lavapipe ends them, so its results are wrong";

pub(crate) fn is_driver_of(adapter: &wgpu::AdapterInfo) -> bool {
    adapter.driver == "llvmpipe"
}

pub(crate) fn check_depth(program: &Program) -> Result<()> {
    let depth = depth_of(&program.body);
    if depth > MAX_DEPTH {
        return Err(Error::Unsupported(format!(
            "kernel `{}` nests {depth} branches and early exits, and lavapipe's limit is {MAX_DEPTH}",
            program.name
        )));
    }
    Ok(())
}

/// The compiler puts all that follows a branch with a `break` or a `continue` into its `else`.
fn depth_of(block: &Block) -> usize {
    let mut exits = 0;
    let mut deepest = 0;
    for statement in block {
        for inner in statement.blocks() {
            deepest = deepest.max(exits + 1 + depth_of(inner));
        }
        let jumps = |branch: &Block| matches!(branch.last(), Some(Statement::Break | Statement::Continue));
        exits += usize::from(matches!(statement, Statement::If(_, yes, no) if jumps(yes) || jumps(no)));
    }
    deepest
}
