//! Which barriers must order the accesses to buffers too. Such a one waits for the whole device's memory, so it is far slower.

use std::collections::HashSet;

use wakeline_core::ir::{Access, Block, Expr, ExprKind, MemoryId, Place, Program, Root, Space, Statement};

/// The barriers cut a program into *phases*, which are numbered in the order of its text.
#[derive(Default)]
pub(super) struct Fences {
    /// By memory, the first and the last phase that use it, if it is a buffer that is written.
    uses: Vec<Option<(usize, usize)>>,
    barriers: Vec<*const Statement>,
}

fn note_loads(expr: &Expr, used: &mut HashSet<MemoryId>) {
    if let ExprKind::Load(Place { root: Root::Element(id, _), .. }) = expr.kind() {
        used.insert(*id);
    }
    for operand in expr.operands() {
        note_loads(operand, used);
    }
}

impl Fences {
    pub(super) fn new(program: &Program) -> Self {
        let mut fences = Self { uses: vec![None; program.memories.len()], barriers: Vec::new() };
        fences.visit(&program.body);
        for (uses, memory) in fences.uses.iter_mut().zip(&program.memories) {
            uses.take_if(|_| memory.space != Space::Buffer || memory.access == Access::Read);
        }
        fences
    }

    /// Returns the memories that the block uses.
    fn visit(&mut self, block: &Block) -> HashSet<MemoryId> {
        let mut all = HashSet::new();
        for statement in block {
            let first = self.barriers.len();
            let mut used = HashSet::new();
            match statement {
                Statement::Barrier => self.barriers.push(statement),
                Statement::Store(Place { root: Root::Element(memory, _), .. }, _)
                | Statement::Atomic { memory, .. } => {
                    used.insert(*memory);
                }
                _ => {}
            }
            statement.expressions().into_iter().for_each(|expr| note_loads(expr, &mut used));
            self.extend(&used, first, first);
            for inner in statement.blocks() {
                used.extend(self.visit(inner));
            }
            // What a round uses, it uses on both sides of each barrier in the loop.
            if matches!(statement, Statement::Loop(_)) {
                self.extend(&used, first, self.barriers.len());
            }
            all.extend(used);
        }
        all
    }

    fn extend(&mut self, used: &HashSet<MemoryId>, first: usize, last: usize) {
        for id in used {
            let (earliest, latest) = self.uses[id.0].unwrap_or((first, last));
            self.uses[id.0] = Some((earliest.min(first), latest.max(last)));
        }
    }

    /// Whether work-items might use what others of their group have written to it.
    pub(super) fn is_shared(&self, buffer: MemoryId) -> bool {
        self.uses[buffer.0].is_some_and(|(first, last)| first < last)
    }

    pub(super) fn orders_buffers(&self, barrier: &Statement) -> bool {
        let phase = self
            .barriers
            .iter()
            .position(|&known| std::ptr::eq(known, barrier))
            .expect("it is of this program");
        self.uses.iter().flatten().any(|&(first, last)| (first..last).contains(&phase))
    }
}
