//! Emits statements.

use wakeline_core::ir::{AtomicOp, Block, Expr, Loop, MemoryId, Root, Statement, SubgroupOp, VariableId};

use super::Emitter;

impl Emitter<'_> {
    pub(super) fn block(&mut self, block: &Block) {
        for (position, statement) in block.iter().enumerate() {
            if !matches!(statement, Statement::Loop(repeated) if self.try_to_unroll(&block[..position], repeated))
            {
                self.statement(statement);
            }
        }
    }

    pub(super) fn indented(&mut self, emit: impl FnOnce(&mut Self)) {
        self.depth += 1;
        emit(self);
        self.depth -= 1;
    }

    pub(super) fn assign(&mut self, id: VariableId, value: String) {
        self.line(format!("{} = {value};", self.variable_name(id)));
    }

    fn statement(&mut self, statement: &Statement) {
        match statement {
            Statement::Declare(id, value) => {
                if let Some(known) = self.constant(value).filter(|_| !self.program.variables[id.0].is_mutable)
                {
                    self.constants.insert(*id, known);
                    return;
                }
                self.constants.remove(id);
                let value = self.expr(value);
                let keyword = if self.program.variables[id.0].is_mutable { "var" } else { "let" };
                self.line(format!("{keyword} {} = {value};", self.variable_name(*id)));
            }
            Statement::Store(place, value) => match &place.root {
                Root::Variable(id) => {
                    let assignment = format!("{} = {};", self.variable_place(*id, place), self.expr(value));
                    self.line(assignment);
                }
                Root::Element(id, index) => self.store(*id, index, place, value),
            },
            Statement::If(condition, yes, no) => {
                let condition = self.expr(condition);
                self.line(format!("if {condition} {{"));
                self.indented(|this| this.block(yes));
                if !no.is_empty() {
                    self.line("} else {");
                    self.indented(|this| this.block(no));
                }
                self.line("}");
            }
            Statement::Loop(repeated) => {
                self.line("loop {");
                self.indented(|this| this.round(repeated));
                self.line("}");
            }
            Statement::Break => self.line("break;"),
            Statement::Continue => self.line("continue;"),
            Statement::Barrier => self.barrier(statement),
            Statement::Atomic { op, memory, index, operands, old } => {
                self.atomic(*op, (*memory, index), operands, *old)
            }
            Statement::Subgroup(SubgroupOp::Shuffle(value, source), Some(result)) => {
                let last = self.program.subgroup_size - 1;
                let call = format!("subgroupShuffle({}, {} & {last}u)", self.expr(value), self.expr(source));
                self.assign(*result, call);
            }
            Statement::Subgroup(SubgroupOp::Ballot(condition), Some(result)) => {
                let condition = self.expr(condition);
                let votes = self.keep(format!("subgroupBallot({condition})"));
                self.assign(*result, format!("u64({votes}.x) | (u64({votes}.y) << 32u)"));
            }
            Statement::Subgroup(..) => self.line("subgroupBarrier();"),
            Statement::Pause(_) | Statement::Comment(_) => {}
        }
    }

    fn barrier(&mut self, barrier: &Statement) {
        if self.fences.orders_buffers(barrier) {
            self.line("storageBarrier();");
        }
        self.line("workgroupBarrier();");
    }

    fn round(&mut self, repeated: &Loop) {
        if repeated.condition.as_constant() != Some(1) {
            let condition = self.expr(&repeated.condition);
            self.line(format!("if !{condition} {{ break; }}"));
        }
        self.block(&repeated.body);
        if let Some((counter, next)) = &repeated.step {
            self.line("continuing {");
            self.indented(|this| {
                let next = this.expr(next);
                this.assign(*counter, next);
            });
            self.line("}");
        }
    }

    fn atomic(
        &mut self,
        op: AtomicOp,
        (memory, index): (MemoryId, &Expr),
        operands: &[Expr],
        old: Option<VariableId>,
    ) {
        let element = format!("&{}[{}]", self.memory_name(memory), self.position(memory, index));
        let operands: Vec<_> = operands.iter().map(|operand| self.expr(operand)).collect();
        let function = match op {
            AtomicOp::Load => "atomicLoad",
            AtomicOp::Store => return self.line(format!("atomicStore({element}, {});", operands[0])),
            AtomicOp::Swap => "atomicExchange",
            AtomicOp::CompareAndSwap => return self.compare_and_swap(&element, &operands, old),
            AtomicOp::Add => "atomicAdd",
            AtomicOp::Min => "atomicMin",
            AtomicOp::Max => "atomicMax",
            AtomicOp::And => "atomicAnd",
            AtomicOp::Or => "atomicOr",
            AtomicOp::Xor => "atomicXor",
        };
        let found = self.keep(format!("{function}({})", [&[element], &operands[..]].concat().join(", ")));
        if let Some(old) = old {
            self.assign(old, found);
        }
    }

    /// WGSL's own may fail though the element has the expected value.
    fn compare_and_swap(&mut self, element: &str, operands: &[String], old: Option<VariableId>) {
        let [expected, new] = [0, 1].map(|at| self.keep(operands[at].clone()));
        let element = self.keep(element.into());
        self.line("loop {");
        self.indented(|this| {
            let outcome = this.keep(format!("atomicCompareExchangeWeak({element}, {expected}, {new})"));
            if let Some(old) = old {
                this.assign(old, format!("{outcome}.old_value"));
            }
            this.line(format!("if {outcome}.exchanged | ({outcome}.old_value != {expected}) {{ break; }}"));
        });
        self.line("}");
    }
}
