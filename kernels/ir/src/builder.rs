//! Builds a program, statement by statement.

use crate::error::Result;
use crate::{
    Access, AtomicOp, Block, Expr, ExprKind, Loop, Memory, MemoryId, Parameter, Place, Program, Root,
    Routine, Scalar, Space, Statement, SubgroupOp, Type, Variable, VariableId, validate,
};

/// Builds a [`Program`]. Mistakes are reported by [`finish`](Self::finish).
///
/// It adds no bounds checks. Here each work-item sums a row of three, and the [interpreter](crate::interpreter) runs two of them:
///
/// ```
/// use wakeline_ir::interpreter::{self, Argument};
/// use wakeline_ir::{Access, Builder, Expr, Scalar};
///
/// let mut builder = Builder::new("sum_rows");
/// let matrix = builder.buffer("matrix", Scalar::U8, Access::Read);
/// let sums = builder.buffer("sums", Scalar::U8, Access::Write);
/// let row = builder.bind("row", Expr::global_id(0));
/// let sum = builder.element(sums, row.clone());
/// builder.for_range("column", 0u64.into(), 3u64.into(), |builder, column| {
///     let entry = builder.element(matrix, row * Expr::from(3u64) + column);
///     builder.store(sum.clone(), sum.load() + entry.load());
/// });
/// let program = builder.finish()?;
///
/// let mut sums = [0; 2];
/// let mut arguments = [Argument::Read(&[1, 2, 3, 4, 5, 6]), Argument::Write(&mut sums)];
/// interpreter::run(&program, [1, 1, 1], [2, 1, 1], &mut arguments)?;
/// assert_eq!(sums, [6, 15]);
/// # Ok::<(), wakeline_ir::Error>(())
/// ```
#[derive(Debug)]
pub struct Builder {
    /// Its body is the innermost open block.
    pub(crate) program: Program,
}

impl Builder {
    /// Starts a program with no parameters.
    pub fn new(name: &str) -> Self {
        let program = Program {
            name: name.into(),
            parameters: Vec::new(),
            memories: Vec::new(),
            variables: Vec::new(),
            body: Block::new(),
            max_group_size: None,
            resident_groups: None,
            may_flush_subnormals: false,
            subgroup_size: 1,
            checks: Vec::new(),
        };
        Self { program }
    }

    /// Promises that no launch has larger groups.
    pub fn set_max_group_size(&mut self, items: u32) {
        self.program.max_group_size = Some(items);
    }

    /// Asks that this many of the largest groups fit on a compute unit together, which limits their registers.
    pub fn set_resident_groups(&mut self, groups: u32) {
        self.program.resident_groups = Some(groups);
    }

    /// Lets the program's arithmetic take a subnormal `f32` for zero, and give zero for one.
    pub fn allow_flushing(&mut self) {
        self.program.may_flush_subnormals = true;
    }

    /// Builds for a device whose subgroups have this size, a power of two up to 64.
    pub fn set_subgroup_size(&mut self, items: u32) {
        self.program.subgroup_size = items;
    }

    /// Adds a buffer as the next parameter.
    pub fn buffer(&mut self, name: &str, element: impl Into<Type>, access: Access) -> MemoryId {
        let id = self.memory(name, element.into(), Space::Buffer, access);
        self.program.parameters.push(Parameter::Buffer(id));
        id
    }

    /// Marks a buffer as [streamed](Memory::is_streamed). That changes nothing unless it is only read.
    pub fn stream(&mut self, buffer: MemoryId) {
        if let Some(memory) = self.program.memories.get_mut(buffer.0) {
            memory.is_streamed = memory.space == Space::Buffer && memory.access == Access::Read;
        }
    }

    /// Adds a value as the next parameter.
    pub fn value(&mut self, name: &str, ty: impl Into<Type>) -> Expr {
        let id = self.undeclared(name, ty.into(), false);
        self.program.parameters.push(Parameter::Value(id));
        self.place(id).load()
    }

    /// Adds an array in shared memory.
    pub fn shared(&mut self, name: &str, element: impl Into<Type>, len: usize, access: Access) -> MemoryId {
        self.memory(name, element.into(), Space::Shared(len), access)
    }

    fn memory(&mut self, name: &str, element: Type, space: Space, access: Access) -> MemoryId {
        self.program.memories.push(Memory { name: name.into(), element, space, access, is_streamed: false });
        MemoryId(self.program.memories.len() - 1)
    }

    /// Adds a variable for a later [`Statement::Declare`].
    pub(crate) fn undeclared(&mut self, name: &str, ty: Type, is_mutable: bool) -> VariableId {
        self.program.variables.push(Variable { name: name.into(), ty, is_mutable });
        VariableId(self.program.variables.len() - 1)
    }

    /// Declares a variable that can change.
    pub fn variable(&mut self, name: &str, value: Expr) -> VariableId {
        let id = self.undeclared(name, value.ty().clone(), true);
        self.push(Statement::Declare(id, value));
        id
    }

    /// Evaluates `value` here, and returns an expression that keeps that value.
    pub fn bind(&mut self, name: &str, value: Expr) -> Expr {
        if self.is_fixed(&value) {
            return value;
        }
        let id = self.undeclared(name, value.ty().clone(), false);
        self.push(Statement::Declare(id, value));
        self.place(id).load()
    }

    /// Whether an expression costs nothing to repeat, and never changes its value.
    pub(crate) fn is_fixed(&self, value: &Expr) -> bool {
        match value.kind() {
            ExprKind::Constant(_) | ExprKind::Zero | ExprKind::Builtin(..) => true,
            ExprKind::Compose(members) => members.iter().all(|member| self.is_fixed(member)),
            ExprKind::Load(place @ Place { root: Root::Variable(id), .. }) => {
                self.program.variables.get(id.0).is_some_and(|variable| !variable.is_mutable)
                    && place.indices().next().is_none()
            }
            _ => value.ty().size() == 0,
        }
    }

    /// A variable as a place.
    pub fn place(&self, variable: VariableId) -> Place {
        let ty = self.program.variables.get(variable.0).map_or(Scalar::Bool.into(), |known| known.ty.clone());
        Place { root: Root::Variable(variable), path: Vec::new(), ty }
    }

    /// An element of a buffer or a shared array as a place.
    pub fn element(&self, memory: MemoryId, index: Expr) -> Place {
        let ty =
            self.program.memories.get(memory.0).map_or(Scalar::Bool.into(), |known| known.element.clone());
        Place { root: Root::Element(memory, index), path: Vec::new(), ty }
    }

    /// Adds a statement. One that declares or stores a value of no size is left out.
    pub fn push(&mut self, statement: Statement) {
        match statement {
            Statement::Declare(_, value) | Statement::Store(_, value) if value.ty().size() == 0 => {}
            Statement::If(condition, yes, _) if condition == true.into() => self.program.body.extend(yes),
            Statement::If(condition, _, no) if condition == false.into() => self.program.body.extend(no),
            Statement::If(_, yes, no) if yes.is_empty() && no.is_empty() => {}
            statement => self.program.body.push(statement),
        }
    }

    /// Writes a value to a place.
    pub fn store(&mut self, place: Place, value: Expr) {
        self.push(Statement::Store(place, value));
    }

    /// Collects the statements that `body` adds, for a [`Statement::If`] or a [`Loop`].
    pub fn block(&mut self, body: impl FnOnce(&mut Self)) -> Block {
        let outer = std::mem::take(&mut self.program.body);
        body(self);
        std::mem::replace(&mut self.program.body, outer)
    }

    /// Adds statements that run if `condition` holds.
    pub fn when(&mut self, condition: Expr, body: impl FnOnce(&mut Self)) {
        let body = self.block(body);
        self.push(Statement::If(condition, body, Block::new()));
    }

    /// Adds statements that run for each integer from `start` up to, but not including, `end`.
    pub fn for_range(&mut self, name: &str, start: Expr, end: Expr, body: impl FnOnce(&mut Self, Expr)) {
        let end = self.bind("end", end);
        let counter = self.variable(name, start);
        let value = self.place(counter).load();
        let body = self.block(|builder| body(builder, value.clone()));
        let step = Some((counter, value.clone() + value.like(1)));
        self.push(Statement::Loop(Loop { step, ..Loop::new(value.less(end), body) }));
    }

    /// Adds an atomic operation, and returns the element's old value.
    pub fn atomic(&mut self, op: AtomicOp, memory: MemoryId, index: Expr, operands: Vec<Expr>) -> Expr {
        let old = self.variable("old", Expr::zero(self.element(memory, index.clone()).ty));
        self.push(Statement::Atomic { op, memory, index, operands, old: Some(old) });
        self.place(old).load()
    }

    /// Gives `value`, of any type, as the work-item at the `U32` position `source` of the subgroup has it.
    pub fn shuffle(&mut self, value: Expr, source: Expr) -> Expr {
        if self.program.subgroup_size == 1 {
            return value;
        }
        let value = self.bind("sent", value);
        let source = self.bind("source", source);
        let mut words = Vec::new();
        for word in to_words(&value) {
            // Padding is the same in every work-item.
            if word.as_constant().is_some() {
                words.push(word);
                continue;
            }
            let received = self.variable("received", 0u32.into());
            self.push(Statement::Subgroup(SubgroupOp::Shuffle(word, source.clone()), Some(received)));
            words.push(self.place(received).load());
        }
        self.bind("shuffled", from_words(value.ty(), &words, 0))
    }

    /// Gives a `U64` with a bit for each work-item of the subgroup in which `condition` holds.
    pub fn ballot(&mut self, condition: Expr) -> Expr {
        if self.program.subgroup_size == 1 {
            return condition.cast(Scalar::U64);
        }
        let votes = self.variable("votes", 0u64.into());
        self.push(Statement::Subgroup(SubgroupOp::Ballot(condition), Some(votes)));
        self.place(votes).load()
    }

    /// Checks the program's types and scopes, and returns it.
    pub fn finish(self) -> Result<Program> {
        validate::validate(&self.program)?;
        Ok(self.program)
    }

    /// The same for a function of the [values](Self::value), which gives `result`.
    pub fn finish_routine(mut self, result: Expr) -> Result<Routine> {
        let result = self.variable("result", result);
        let result = self.place(result).load();
        validate::validate_routine(&self.program)?;
        Ok(Routine { program: self.program, result })
    }
}

/// The bytes of `value` as `U32` words, with zeros for padding.
pub(crate) fn to_words(value: &Expr) -> Vec<Expr> {
    fn pack(value: &Expr, offset: usize, words: &mut [Expr]) {
        let Some(scalar) = value.ty().scalar() else {
            for (position, (start, _)) in value.ty().members().into_iter().enumerate() {
                pack(&value.member(position), offset + start, words);
            }
            return;
        };
        let bits =
            if scalar == Scalar::Bool { value.clone() } else { value.clone().bitcast(scalar.unsigned()) };
        let low = bits.clone().cast(Scalar::U32) << Expr::from(8 * (offset % 4));
        words[offset / 4] = words[offset / 4].clone() | low;
        if scalar.size() == 8 {
            words[offset / 4 + 1] = (bits >> 32u32.into()).cast(Scalar::U32);
        }
    }
    let mut words = vec![Expr::from(0u32); value.ty().size().div_ceil(4)];
    pack(value, 0, &mut words);
    words
}

/// The value of type `ty` that starts `offset` bytes into `words`.
pub(crate) fn from_words(ty: &Type, words: &[Expr], offset: usize) -> Expr {
    let Some(scalar) = ty.scalar() else {
        let members =
            ty.members().into_iter().map(|(start, member)| from_words(member, words, offset + start));
        return Expr::compose(ty.clone(), members.collect());
    };
    let mut bits = (words[offset / 4].clone() >> Expr::from(8 * (offset % 4))).cast(scalar.unsigned());
    if scalar.size() == 8 {
        bits = bits | words[offset / 4 + 1].clone().cast(Scalar::U64) << 32u32.into();
    }
    if scalar == Scalar::Bool { bits.clone().differs(bits.like(0)) } else { bits.bitcast(scalar) }
}
