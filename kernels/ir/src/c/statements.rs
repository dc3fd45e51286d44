//! Emits statements.

use super::{Emitter, names};
use crate::{Block, Expr, Loop, Scalar, Statement, SubgroupOp, Unroll, VariableId};

impl Emitter<'_> {
    pub(super) fn block(&mut self, block: &Block) {
        let scope = self.names.enter();
        let mut statements = block.iter().peekable();
        while let Some(statement) = statements.next() {
            // A variable that gets its value from the next statement is declared there.
            if let (Statement::Declare(id, first), Some(next)) = (statement, statements.peek())
                && first.as_constant().is_some()
                && let Statement::Atomic { old: Some(result), .. } | Statement::Subgroup(_, Some(result)) =
                    next
                && result == id
                && !next.expressions().into_iter().any(|expr| reads(expr, *id))
            {
                let value = self.exchange(next);
                self.declare(*id, value);
                statements.next();
            } else {
                self.statement(statement);
            }
        }
        self.names.leave(scope);
    }

    fn indented(&mut self, block: &Block) {
        self.depth += 1;
        self.block(block);
        self.depth -= 1;
    }

    fn declare(&mut self, id: VariableId, value: String) {
        let variable = &self.program.variables[id.0];
        let ty =
            if variable.ty == Scalar::Bool.into() { "bool".into() } else { self.stored_type(&variable.ty) };
        self.variables[id.0] = self.names.take(&variable.name);
        let qualifier = if variable.is_mutable { "" } else { "const " };
        self.line(format!("{qualifier}{ty} {} = {value};", self.variables[id.0]));
    }

    fn statement(&mut self, statement: &Statement) {
        match statement {
            Statement::Declare(id, value) => {
                let value = self.value(value);
                self.declare(*id, value);
            }
            Statement::Store(place, value) => {
                let assignment = format!("{} = {};", self.place(place), self.value(value));
                self.line(assignment);
            }
            Statement::If(condition, yes, no) => self.branch("", condition, yes, no),
            Statement::Loop(repeated) => self.repeat(repeated),
            Statement::Break => self.line("break;"),
            Statement::Continue => self.line("continue;"),
            Statement::Barrier => self.line("BARRIER();"),
            Statement::Atomic { old: result, .. } | Statement::Subgroup(_, result) => {
                let call = self.exchange(statement);
                let target = result.map_or(String::new(), |id| format!("{} = ", self.variables[id.0]));
                self.line(format!("{target}{call};"));
            }
            Statement::Pause(nanoseconds) => {
                if let Some(definition) = self.table.pause {
                    self.define(definition.into());
                    self.line(format!("pause_u32({nanoseconds});"));
                }
            }
            Statement::Comment(text) => self.line(format!("// {}", names::comment(text))),
        }
    }

    /// The call that an atomic or a subgroup statement makes.
    fn exchange(&mut self, statement: &Statement) -> String {
        match statement {
            Statement::Atomic { op, memory, index, operands, .. } => {
                self.atomic(*op, *memory, index, operands)
            }
            Statement::Subgroup(SubgroupOp::Shuffle(value, source), _) => {
                format!("__shfl_sync(~0u, {}, {})", self.expr(value), self.expr(source))
            }
            Statement::Subgroup(SubgroupOp::Ballot(condition), _) => {
                format!("__ballot_sync(~0u, {})", self.expr(condition))
            }
            _ => "__syncwarp()".into(),
        }
    }

    fn branch(&mut self, before: &str, condition: &Expr, yes: &Block, no: &Block) {
        let head = format!("{before}if ({}) {{", self.expr(condition));
        self.line(head);
        self.indented(yes);
        match &no[..] {
            [] => self.line("}"),
            [Statement::If(condition, yes, no)] => self.branch("} else ", condition, yes, no),
            _ => {
                self.line("} else {");
                self.indented(no);
                self.line("}");
            }
        }
    }

    fn repeat(&mut self, repeated: &Loop) {
        match repeated.unroll {
            Unroll::Fully => self.line("#pragma unroll"),
            Unroll::By(rounds @ 1..) => self.line(format!("#pragma unroll {rounds}")),
            _ => {}
        }
        let condition = self.expr(&repeated.condition);
        let head = match &repeated.step {
            Some((counter, next)) => {
                let next = self.value(next);
                format!("for (; {condition}; {} = {next}) {{", self.variables[counter.0])
            }
            None => format!("while ({condition}) {{"),
        };
        self.line(head);
        self.indented(&repeated.body);
        self.line("}");
    }
}

fn reads(expr: &Expr, id: VariableId) -> bool {
    matches!(expr.kind(), crate::ExprKind::Load(place) if place.root == crate::Root::Variable(id))
        || expr.operands().into_iter().any(|operand| reads(operand, id))
}
