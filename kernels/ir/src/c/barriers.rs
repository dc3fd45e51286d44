//! Moves barriers out of branches, since PoCL 3.1 can miscompile one in a branch even if the whole group takes it.
//!
//! Code around such a barrier runs under a flag, `active`, and the barrier runs always. A loop with a barrier runs at least once,
//! perhaps with nothing active, and is left only at its end.

use std::borrow::Cow;

use crate::{Block, Builder, Expr, Loop, Program, Statement, VariableId};

pub(super) fn out_of_branches(program: &Program) -> Cow<'_, Program> {
    if !program.body.iter().any(needs_flag) {
        return Cow::Borrowed(program);
    }
    let mut builder = Builder { program: Program { body: Block::new(), ..program.clone() } };
    let active = builder.variable("active", true.into());
    let mut flattener = Flattener { builder, active };
    for statement in &program.body {
        if needs_flag(statement) {
            flattener.flatten(statement, None);
        } else {
            flattener.builder.push(statement.clone());
        }
    }
    Cow::Owned(flattener.builder.program)
}

fn needs_flag(statement: &Statement) -> bool {
    *statement != Statement::Barrier && statement.has_barrier()
}

struct Flattener {
    builder: Builder,
    active: VariableId,
}

impl Flattener {
    fn get(&self, flag: VariableId) -> Expr {
        self.builder.place(flag).load()
    }

    fn set(&mut self, flag: VariableId, value: Expr) {
        self.builder.store(self.builder.place(flag), value);
    }

    /// `running` is the flag that keeps the innermost loop going.
    fn block(&mut self, block: &Block, running: Option<VariableId>) {
        let is_plain = |statement: &Statement| !statement.has_barrier() && !statement.jumps();
        for run in block.chunk_by(|left, right| is_plain(left) && is_plain(right)) {
            if !is_plain(&run[0]) {
                self.flatten(&run[0], running);
                continue;
            }
            let mut guarded = run.to_vec();
            for statement in &mut guarded {
                // Later statements use the variable under another test of the flag.
                if let Statement::Declare(id, value) = statement {
                    self.builder.program.variables[id.0].is_mutable = true;
                    self.builder.push(Statement::Declare(*id, Expr::zero(value.ty().clone())));
                    *statement = Statement::Store(self.builder.place(*id), value.clone());
                }
            }
            self.builder.push(Statement::If(self.get(self.active), guarded, Block::new()));
        }
    }

    fn flatten(&mut self, statement: &Statement, running: Option<VariableId>) {
        let active = self.get(self.active);
        match (statement, running) {
            (Statement::If(condition, yes, no), _) => {
                let taken =
                    self.builder.bind("taken", active.clone().select(condition.clone(), false.into()));
                let not_taken = self.builder.bind("not_taken", active.clone() & !taken.clone());
                self.set(self.active, taken);
                self.block(yes, running);
                let came_through = self.builder.bind("came_through", active.clone());
                self.set(self.active, not_taken);
                self.block(no, running);
                self.set(self.active, active | came_through);
            }
            (Statement::Loop(repeated), _) => self.repeat(repeated),
            (Statement::Break, Some(running)) => {
                self.set(running, self.get(running) & !active);
                self.set(self.active, false.into());
            }
            (Statement::Continue, _) => self.set(self.active, false.into()),
            _ => self.builder.push(statement.clone()),
        }
    }

    fn repeat(&mut self, repeated: &Loop) {
        let entered = self.builder.bind("entered", self.get(self.active));
        let running = self
            .builder
            .variable("running", entered.clone().select(repeated.condition.clone(), false.into()));
        let outer = std::mem::take(&mut self.builder.program.body);
        self.set(self.active, self.get(running));
        self.block(&repeated.body, Some(running));
        self.builder.when(self.get(running), |builder| {
            if let Some((counter, next)) = &repeated.step {
                builder.store(builder.place(*counter), next.clone());
            }
            builder.store(builder.place(running), repeated.condition.clone());
        });
        self.builder.when(!self.get(running), |builder| builder.push(Statement::Break));
        let body = std::mem::replace(&mut self.builder.program.body, outer);
        self.builder.push(Statement::Loop(Loop::new(true.into(), body)));
        self.set(self.active, entered);
    }
}
