//! Checks a program's types and scopes, so that emitters and the interpreter can rely on them.

use crate::error::{Result, bail};
use crate::{
    Access, AtomicOp, Block, Expr, ExprKind, Memory, MemoryId, Parameter, Place, Program, Root, Scalar,
    Selector, Space, Statement, SubgroupOp, Type, Variable, VariableId,
};

pub(crate) fn validate(program: &Program) -> Result<()> {
    if !program.subgroup_size.is_power_of_two() || program.subgroup_size > 64 {
        bail!("a subgroup of {} is not a power of two up to 64", program.subgroup_size);
    }
    for memory in &program.memories {
        if memory.element.size() == 0 || memory.space == Space::Shared(0) {
            bail!("`{}` has no size", memory.name);
        }
    }
    let mut validator = Validator { program, in_scope: Vec::new(), loops: 0 };
    for parameter in &program.parameters {
        if let Parameter::Value(id) = parameter {
            validator.in_scope.push(*id);
            if program.variables[id.0].ty.size() == 0 {
                bail!("`{}` has no size", program.variables[id.0].name);
            }
        }
    }
    validator.block(&program.body)
}

pub(crate) fn validate_routine(program: &Program) -> Result<()> {
    fn has_builtin(expr: &Expr) -> bool {
        matches!(expr.kind(), ExprKind::Builtin(..)) || expr.operands().into_iter().any(has_builtin)
    }
    let needs_group = |statement: &Statement| {
        matches!(statement, Statement::Barrier | Statement::Subgroup(..))
            || statement.expressions().into_iter().any(has_builtin)
    };
    if !program.memories.is_empty() || program.body.iter().any(|statement| statement.any(&needs_group)) {
        bail!("the routine `{}` uses more than its values", program.name);
    }
    validate(program)
}

struct Validator<'a> {
    program: &'a Program,
    in_scope: Vec<VariableId>,
    loops: usize,
}

impl<'a> Validator<'a> {
    fn block(&mut self, block: &Block) -> Result<()> {
        let outer = self.in_scope.len();
        for statement in block {
            self.statement(statement)?;
        }
        self.in_scope.truncate(outer);
        Ok(())
    }

    fn statement(&mut self, statement: &Statement) -> Result<()> {
        for expr in statement.expressions() {
            self.expr(expr)?;
        }
        match statement {
            Statement::Declare(id, value) => {
                if self.in_scope.contains(id) {
                    bail!("`{}` is declared twice", self.variable(*id)?.name);
                }
                self.in_scope.push(*id);
                expect(value, &self.variable(*id)?.ty)?;
            }
            Statement::Store(place, value) => {
                self.place(place)?;
                match &place.root {
                    Root::Variable(id) => self.assign(*id, &self.variable(*id)?.ty)?,
                    Root::Element(id, _) if self.memory(*id)?.access == Access::Read => {
                        bail!("`{}` is written, but is only for reading", self.memory(*id)?.name)
                    }
                    Root::Element(..) => {}
                }
                expect(value, &place.ty)?;
            }
            Statement::If(condition, yes, no) => {
                expect(condition, &Scalar::Bool.into())?;
                self.block(yes)?;
                self.block(no)?;
            }
            Statement::Loop(repeated) => {
                expect(&repeated.condition, &Scalar::Bool.into())?;
                if let Some((counter, next)) = &repeated.step {
                    self.assign(*counter, next.ty())?;
                }
                self.loops += 1;
                self.block(&repeated.body)?;
                self.loops -= 1;
            }
            Statement::Break | Statement::Continue if self.loops == 0 => {
                bail!("{statement:?} is outside any loop")
            }
            Statement::Atomic { op, memory, index, operands, old } => {
                let memory = self.memory(*memory)?;
                let is_bitwise = matches!(op, AtomicOp::And | AtomicOp::Or | AtomicOp::Xor);
                let suits = |scalar: Scalar| scalar.size() >= 4 && !(is_bitwise && scalar.is_float());
                if memory.access != Access::Atomic || !memory.element.scalar().is_some_and(suits) {
                    bail!("`{}` does not allow an atomic {op:?}", memory.name);
                }
                if operands.len() != op.arity() || (*op == AtomicOp::Store && old.is_some()) {
                    bail!("an atomic {op:?} has the wrong operands");
                }
                expect_index(index)?;
                for operand in operands {
                    expect(operand, &memory.element)?;
                }
                if let Some(old) = old {
                    self.assign(*old, &memory.element)?;
                }
            }
            Statement::Subgroup(op, result) => self.subgroup(op, *result)?,
            Statement::Break
            | Statement::Continue
            | Statement::Barrier
            | Statement::Pause(_)
            | Statement::Comment(_) => {}
        }
        Ok(())
    }

    fn subgroup(&self, op: &SubgroupOp, result: Option<VariableId>) -> Result<()> {
        if self.program.subgroup_size == 1 {
            bail!("a subgroup operation needs a subgroup size above 1");
        }
        match (op, result) {
            (SubgroupOp::Shuffle(value, source), Some(result)) => {
                expect(value, &Scalar::U32.into())?;
                expect(source, &Scalar::U32.into())?;
                self.assign(result, &Scalar::U32.into())
            }
            (SubgroupOp::Ballot(condition), Some(result)) => {
                expect(condition, &Scalar::Bool.into())?;
                self.assign(result, &Scalar::U64.into())
            }
            (SubgroupOp::Barrier, None) => Ok(()),
            _ => bail!("a subgroup operation has the wrong result"),
        }
    }

    fn assign(&self, id: VariableId, ty: &Type) -> Result<()> {
        let variable = self.variable(id)?;
        if !variable.is_mutable || variable.ty != *ty {
            bail!("`{}` is not a variable of type {ty} that can change", variable.name);
        }
        Ok(())
    }

    fn variable(&self, id: VariableId) -> Result<&'a Variable> {
        match self.program.variables.get(id.0) {
            Some(variable) if self.in_scope.contains(&id) => Ok(variable),
            Some(variable) => bail!("`{}` is used outside its block", variable.name),
            None => bail!("{id:?} belongs to another program"),
        }
    }

    fn memory(&self, id: MemoryId) -> Result<&'a Memory> {
        let Some(memory) = self.program.memories.get(id.0) else {
            bail!("{id:?} belongs to another program")
        };
        Ok(memory)
    }

    fn place(&self, place: &Place) -> Result<()> {
        let mut ty = match &place.root {
            Root::Variable(id) => &self.variable(*id)?.ty,
            Root::Element(id, _) => &self.memory(*id)?.element,
        };
        for selector in &place.path {
            let inner = match (selector, ty) {
                (Selector::Member(position), _) => ty.member(*position),
                (Selector::Index(_), Type::Array(element, _)) => Some(&**element),
                (Selector::Index(_), _) => None,
            };
            let Some(inner) = inner else { bail!("{ty} has no such field or element") };
            ty = inner;
        }
        if *ty != place.ty {
            bail!("a place of type {ty} is used as {}", place.ty);
        }
        place.indices().try_for_each(expect_index)
    }

    fn expr(&self, expr: &Expr) -> Result<()> {
        for operand in expr.operands() {
            self.expr(operand)?;
        }
        let ty = expr.ty();
        match expr.kind() {
            ExprKind::Builtin(_, axis) if *axis > 2 => bail!("a grid has no axis {axis}"),
            ExprKind::Load(place) => self.place(place)?,
            ExprKind::Op(op, operands) if !Expr::is_well_typed(*op, operands) => {
                let types: Vec<_> = operands.iter().map(|operand| operand.ty().to_string()).collect();
                bail!("{op:?} does not apply to ({})", types.join(", "));
            }
            ExprKind::Cast(value) if value.ty().scalar().is_none() || ty.contains(Scalar::Bool) => {
                bail!("{} cannot be cast to {ty}", value.ty())
            }
            ExprKind::Bitcast(value) => {
                let is_number = |ty: &Type| ty.scalar().is_some_and(|scalar| scalar != Scalar::Bool);
                if !is_number(value.ty()) || !is_number(ty) || value.ty().size() != ty.size() {
                    bail!("the bits of {} are not those of {ty}", value.ty());
                }
            }
            ExprKind::Select(condition, _, no) => {
                expect(condition, &Scalar::Bool.into())?;
                expect(no, ty)?;
            }
            ExprKind::Compose(members) => {
                let expected = ty.members().into_iter().map(|(_, member)| member);
                if ty.scalar().is_some() || !members.iter().map(Expr::ty).eq(expected) {
                    bail!("{ty} is made of the wrong members");
                }
            }
            ExprKind::Call(routine, arguments) => {
                let callee = &routine.program;
                let expected = callee.parameters.iter().filter_map(|parameter| match parameter {
                    Parameter::Value(id) => Some(&callee.variables[id.0].ty),
                    Parameter::Buffer(_) => None,
                });
                if !arguments.iter().map(Expr::ty).eq(expected) {
                    bail!("the routine `{}` gets the wrong arguments", callee.name);
                }
            }
            ExprKind::Member(whole, position) if whole.ty().member(*position).is_none() => {
                bail!("{} has no member {position}", whole.ty())
            }
            _ => {}
        }
        Ok(())
    }
}

fn expect(expr: &Expr, ty: &Type) -> Result<()> {
    if expr.ty() != ty {
        bail!("a value of type {} stands where {ty} is needed", expr.ty());
    }
    Ok(())
}

fn expect_index(index: &Expr) -> Result<()> {
    if !matches!(index.ty().scalar(), Some(Scalar::U32 | Scalar::U64)) {
        bail!("an index of type {} is not a u32 or a u64", index.ty());
    }
    Ok(())
}
