//! Copies a program into a new one, statement by statement.

mod arithmetic;
mod atomics;

use std::collections::HashMap;
use std::sync::Arc;

use wakeline_core::ir::{
    Block, Builder, Expr, ExprKind, Loop, MemoryId, Parameter, Place, Program, Root, Routine, Selector,
    Space, Statement, SubgroupOp, VariableId,
};
use wakeline_core::{Error, Result};

use crate::Hardware;
use crate::routines::OPERANDS;
use arithmetic::Arithmetic;

pub(crate) fn rewrite(program: &Program, hardware: &dyn Hardware) -> Result<Program> {
    let mut arithmetic = Arithmetic::new(hardware, program.may_flush_subnormals);
    let mut rewriter = Rewriter::new(program, &program.name, &mut arithmetic);
    rewriter.declare_parameters();
    rewriter.statements(&program.body)?;
    let mut rewritten = rewriter.builder.finish().map_err(|error| invalid(program, error))?;
    rewritten.max_group_size = program.max_group_size;
    rewritten.resident_groups = program.resident_groups;
    rewritten.checks.clone_from(&program.checks);
    Ok(rewritten)
}

fn invalid(program: &Program, error: wakeline_core::ir::Error) -> Error {
    Error::Compile { kernel: program.name.clone(), log: error.to_string() }
}

struct Everything;

impl Hardware for Everything {}

/// What a kernel does for one item, as a routine of its first `arity` [`OPERANDS`] that gives its only output.
fn routine_of_kernel(kernel: &Program, name: &str, arity: usize) -> Result<Routine> {
    let mut arithmetic = Arithmetic::new(&Everything, false);
    let mut rewriter = Rewriter::new(kernel, name, &mut arithmetic);
    for parameter in &kernel.parameters {
        let Parameter::Value(id) = *parameter else { continue };
        let variable = &kernel.variables[id.0];
        let value = match variable.name.as_str() {
            name if OPERANDS[..arity].contains(&name) => rewriter.builder.value(name, variable.ty.clone()),
            "count" => 1u64.into(),
            _ => Expr::zero(variable.ty.clone()),
        };
        rewriter.values.insert(id, value);
    }
    let output = rewriter.builder.variable("output", Expr::zero(kernel.memories[0].element.clone()));
    let output = rewriter.builder.place(output);
    rewriter.output = Some(output.clone());
    rewriter.statements(&kernel.body)?;
    rewriter.builder.finish_routine(output.load()).map_err(|error| invalid(kernel, error))
}

fn rewrite_routine(routine: &Routine, arithmetic: &mut Arithmetic<'_>) -> Result<Arc<Routine>> {
    let program = &routine.program;
    let mut rewriter = Rewriter::new(program, &program.name, arithmetic);
    rewriter.declare_parameters();
    rewriter.statements(&program.body)?;
    let result = rewriter.expr(&routine.result)?;
    Ok(Arc::new(rewriter.builder.finish_routine(result).map_err(|error| invalid(program, error))?))
}

struct Rewriter<'a, 'h> {
    source: &'a Program,
    builder: Builder,
    arithmetic: &'a mut Arithmetic<'h>,
    /// What gives the value of each of the source's variables.
    values: HashMap<VariableId, Expr>,
    memories: HashMap<MemoryId, MemoryId>,
    /// What stands for the output, if the source is the kernel of a routine.
    output: Option<Place>,
}

impl<'a, 'h> Rewriter<'a, 'h> {
    fn new(source: &'a Program, name: &str, arithmetic: &'a mut Arithmetic<'h>) -> Self {
        let mut builder = Builder::new(name);
        builder.set_subgroup_size(source.subgroup_size);
        Self { source, builder, arithmetic, values: HashMap::new(), memories: HashMap::new(), output: None }
    }

    fn declare_parameters(&mut self) {
        for parameter in &self.source.parameters {
            match *parameter {
                Parameter::Value(id) => {
                    let variable = &self.source.variables[id.0];
                    self.values
                        .insert(id, self.builder.value(&variable.name, self.arithmetic.ty(&variable.ty)));
                }
                Parameter::Buffer(id) => {
                    let memory = &self.source.memories[id.0];
                    let buffer =
                        self.builder.buffer(&memory.name, self.arithmetic.ty(&memory.element), memory.access);
                    if memory.is_streamed {
                        self.builder.stream(buffer);
                    }
                    self.memories.insert(id, buffer);
                }
            }
        }
        for (id, memory) in self.source.memories.iter().enumerate() {
            if let Space::Shared(len) = memory.space {
                let array = self.builder.shared(
                    &memory.name,
                    self.arithmetic.ty(&memory.element),
                    len,
                    memory.access,
                );
                self.memories.insert(MemoryId(id), array);
            }
        }
    }

    /// Adds to the builder's open block.
    fn statements(&mut self, block: &Block) -> Result<()> {
        for statement in block {
            self.statement(statement)?;
        }
        Ok(())
    }

    fn block(&mut self, block: &Block) -> Result<Block> {
        let mut outcome = Ok(());
        // The builder lends itself to the closure, so it leaves this struct meanwhile.
        let mut builder = std::mem::replace(&mut self.builder, Builder::new(""));
        let rewritten = builder.block(|builder| {
            std::mem::swap(builder, &mut self.builder);
            outcome = self.statements(block);
            std::mem::swap(builder, &mut self.builder);
        });
        self.builder = builder;
        outcome.map(|()| rewritten)
    }

    fn statement(&mut self, statement: &Statement) -> Result<()> {
        let rewritten = match statement {
            Statement::Declare(id, value) => return self.declare(*id, value),
            Statement::Store(place, value) => Statement::Store(self.place(place)?, self.expr(value)?),
            Statement::If(condition, yes, no) => {
                Statement::If(self.expr(condition)?, self.block(yes)?, self.block(no)?)
            }
            Statement::Loop(repeated) => {
                let mut rewritten = Loop::new(self.expr(&repeated.condition)?, self.block(&repeated.body)?);
                rewritten.unroll = repeated.unroll;
                if let Some((counter, next)) = &repeated.step {
                    rewritten.step = Some((self.variable(*counter), self.expr(next)?));
                }
                Statement::Loop(rewritten)
            }
            Statement::Atomic { op, memory, index, operands, old } => {
                return self.atomic(*op, (*memory, index), operands, *old);
            }
            Statement::Subgroup(op, result) => {
                let op = match op {
                    SubgroupOp::Shuffle(value, source) => {
                        SubgroupOp::Shuffle(self.expr(value)?, self.expr(source)?)
                    }
                    SubgroupOp::Ballot(condition) => SubgroupOp::Ballot(self.expr(condition)?),
                    SubgroupOp::Barrier => SubgroupOp::Barrier,
                };
                Statement::Subgroup(op, result.map(|id| self.variable(id)))
            }
            Statement::Break
            | Statement::Continue
            | Statement::Barrier
            | Statement::Pause(_)
            | Statement::Comment(_) => statement.clone(),
        };
        self.builder.push(rewritten);
        Ok(())
    }

    fn declare(&mut self, id: VariableId, value: &Expr) -> Result<()> {
        let variable = &self.source.variables[id.0];
        let value = self.expr(value)?;
        // An array needs a place, to be indexed.
        let value = if variable.is_mutable || variable.ty.scalar().is_none() {
            let declared = self.builder.variable(&variable.name, value);
            self.builder.place(declared).load()
        } else {
            self.builder.bind(&variable.name, value)
        };
        self.values.insert(id, value);
        Ok(())
    }

    /// The new id of a variable that can change.
    fn variable(&self, id: VariableId) -> VariableId {
        match self.values[&id].kind() {
            ExprKind::Load(Place { root: Root::Variable(new), .. }) => *new,
            _ => unreachable!("a variable that can change is declared anew"),
        }
    }

    fn place(&mut self, place: &Place) -> Result<Place> {
        let mut rewritten = match (&place.root, &self.output) {
            (Root::Variable(id), _) => self.builder.place(self.variable(*id)),
            (Root::Element(..), Some(output)) => output.clone(),
            (Root::Element(id, index), None) => {
                let index = self.index(index)?;
                self.builder.element(self.memories[id], index)
            }
        };
        for selector in &place.path {
            rewritten = match selector {
                Selector::Member(position) => rewritten.member(*position),
                Selector::Index(index) => rewritten.index(self.index(index)?),
            };
        }
        Ok(rewritten)
    }

    /// A device with no wider integers has no memory that 32 bits cannot index.
    fn index(&mut self, index: &Expr) -> Result<Expr> {
        let index = self.expr(index)?;
        Ok(if index.ty().scalar().is_some() { index } else { index.member(0) })
    }

    fn all(&mut self, exprs: &[Expr]) -> Result<Vec<Expr>> {
        exprs.iter().map(|expr| self.expr(expr)).collect()
    }

    fn expr(&mut self, expr: &Expr) -> Result<Expr> {
        let scalar_of = |expr: &Expr| expr.ty().scalar().expect("the program was validated");
        Ok(match expr.kind() {
            ExprKind::Constant(bits) => self.arithmetic.constant(scalar_of(expr), *bits),
            ExprKind::Zero => Expr::zero(self.arithmetic.ty(expr.ty())),
            ExprKind::Builtin(..) if self.output.is_some() => 0u32.into(),
            ExprKind::Builtin(..) => expr.clone(),
            ExprKind::Load(place) => match &place.root {
                Root::Variable(id) if place.indices().next().is_none() => {
                    let member = |whole: Expr, selector: &Selector| match selector {
                        Selector::Member(position) => whole.member(*position),
                        Selector::Index(_) => unreachable!("the place has no index"),
                    };
                    place.path.iter().fold(self.values[id].clone(), member)
                }
                _ => self.place(place)?.load(),
            },
            ExprKind::Op(op, operands) => {
                let values = self.all(operands)?;
                self.arithmetic.op(*op, scalar_of(&operands[0]), values)?
            }
            ExprKind::Cast(operand) => {
                let value = self.expr(operand)?;
                self.arithmetic.cast(value, scalar_of(operand), scalar_of(expr))?
            }
            ExprKind::Bitcast(operand) => {
                let value = self.expr(operand)?;
                self.arithmetic.bitcast(value, scalar_of(expr))
            }
            ExprKind::Select(condition, yes, no) => {
                self.expr(condition)?.select(self.expr(yes)?, self.expr(no)?)
            }
            ExprKind::Compose(members) => Expr::compose(self.arithmetic.ty(expr.ty()), self.all(members)?),
            ExprKind::Member(whole, position) => self.expr(whole)?.member(*position),
            ExprKind::Call(routine, arguments) => {
                let known =
                    self.arithmetic.called.iter().find(|(original, _)| Arc::ptr_eq(original, routine));
                let rewritten = match known {
                    Some((_, rewritten)) => rewritten.clone(),
                    None => {
                        let rewritten = rewrite_routine(routine, self.arithmetic)?;
                        self.arithmetic.called.push((routine.clone(), rewritten.clone()));
                        rewritten
                    }
                };
                Expr::call(&rewritten, self.all(arguments)?)
            }
        })
    }
}
