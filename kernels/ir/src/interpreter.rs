//! Runs a program on the host, slowly and with every index checked.
//!
//! Groups run one after another. The work-items of a group run in lockstep, a statement at a time, so any size of subgroup can be
//! emulated. It is an error if only some of them reach a barrier or a subgroup operation.

use crate::error::{Result, bail};
use crate::{
    AtomicOp, Block, Builtin, Expr, ExprKind, Op, Parameter, Place, Program, Root, Scalar, Selector, Space,
    Statement, SubgroupOp, VariableId, evaluate,
};

/// The bytes for one of a program's parameters.
#[derive(Debug)]
pub enum Argument<'a> {
    /// A value, or a buffer that is only read.
    Read(&'a [u8]),
    /// A buffer that may be written.
    Write(&'a mut [u8]),
}

impl Argument<'_> {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Read(bytes) => bytes,
            Self::Write(bytes) => bytes,
        }
    }
}

/// Runs `program` over a grid of `groups`, each of `group_size` work-items. [`Builder`](crate::Builder) has an example.
pub fn run(
    program: &Program,
    groups: [usize; 3],
    group_size: [u32; 3],
    arguments: &mut [Argument<'_>],
) -> Result<()> {
    let mut machine = Machine::new(program, groups, group_size, arguments)?;
    for group in 0..groups.iter().product() {
        machine.group = coordinates(group, groups);
        for (memory, bytes) in program.memories.iter().zip(&mut machine.shared) {
            if let Space::Shared(len) = memory.space {
                // Not zeros, which a program might come to rely on.
                *bytes = vec![0xA5; len * memory.element.size()];
            }
        }
        machine.block(&program.body, (0..machine.items).collect(), &mut Vec::new())?;
    }
    Ok(())
}

fn coordinates(position: usize, sizes: [usize; 3]) -> [usize; 3] {
    [position % sizes[0], position / sizes[0] % sizes[1], position / sizes[0] / sizes[1]]
}

fn to_bits(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

fn scalar_of(expr: &Expr) -> Scalar {
    expr.ty().scalar().expect("the program was validated")
}

struct Machine<'a, 'b> {
    program: &'a Program,
    groups: [usize; 3],
    group_size: [u32; 3],
    group: [usize; 3],
    items: usize,
    /// For each variable, the values of all the group's work-items.
    variables: Vec<Vec<u8>>,
    /// For each memory, its bytes if it is shared, and its argument's position if it is a buffer.
    shared: Vec<Vec<u8>>,
    positions: Vec<usize>,
    arguments: &'a mut [Argument<'b>],
}

impl<'a, 'b> Machine<'a, 'b> {
    fn new(
        program: &'a Program,
        groups: [usize; 3],
        group_size: [u32; 3],
        arguments: &'a mut [Argument<'b>],
    ) -> Result<Self> {
        if arguments.len() != program.parameters.len() {
            bail!("it takes {} arguments, not {}", program.parameters.len(), arguments.len());
        }
        let items = group_size.iter().map(|&along| along as usize).product();
        let mut machine = Self {
            program,
            groups,
            group_size,
            group: [0; 3],
            variables: program.variables.iter().map(|variable| vec![0; variable.ty.size() * items]).collect(),
            shared: vec![Vec::new(); program.memories.len()],
            positions: vec![0; program.memories.len()],
            arguments,
            items,
        };
        for (position, parameter) in program.parameters.iter().enumerate() {
            match parameter {
                Parameter::Buffer(id) => machine.positions[id.0] = position,
                Parameter::Value(id) => {
                    let variable = &program.variables[id.0];
                    let bytes = machine.arguments[position].bytes();
                    if bytes.len() != variable.ty.size() {
                        bail!("`{}` has {} bytes, not {}", variable.name, variable.ty.size(), bytes.len());
                    }
                    machine.variables[id.0] = bytes.repeat(items);
                }
            }
        }
        Ok(machine)
    }

    /// Runs a block for the `active` work-items, and returns those that reach its end. Those that go on to the next round
    /// of a loop join `continued`.
    fn block(
        &mut self,
        block: &Block,
        mut active: Vec<usize>,
        continued: &mut Vec<usize>,
    ) -> Result<Vec<usize>> {
        for statement in block {
            if active.is_empty() {
                break;
            }
            match statement {
                Statement::If(condition, yes, no) => {
                    let (taken, others) = self.partition(condition, active)?;
                    active = self.block(yes, taken, continued)?;
                    active.extend(self.block(no, others, continued)?);
                    active.sort_unstable();
                }
                Statement::Loop(repeated) => {
                    let mut running = self.partition(&repeated.condition, active.clone())?.0;
                    while !running.is_empty() {
                        let mut inner = Vec::new();
                        running = self.block(&repeated.body, running, &mut inner)?;
                        running.extend(inner);
                        running.sort_unstable();
                        if let Some((counter, next)) = &repeated.step {
                            self.assign(&self.place_of(*counter), next, &running)?;
                        }
                        running = self.partition(&repeated.condition, running)?.0;
                    }
                }
                Statement::Break => active.clear(),
                Statement::Continue => continued.append(&mut active),
                Statement::Declare(id, value) => self.assign(&self.place_of(*id), value, &active)?,
                Statement::Store(place, value) => self.assign(place, value, &active)?,
                Statement::Barrier if active.len() < self.items => {
                    bail!("only some work-items reach a barrier")
                }
                Statement::Atomic { op, memory, index, operands, old } => {
                    let ty = self.program.memories[memory.0].element.clone();
                    let element = Place { root: Root::Element(*memory, index.clone()), path: Vec::new(), ty };
                    for &item in &active {
                        self.atomic(*op, &element, operands, *old, item)?;
                    }
                }
                Statement::Subgroup(op, result) => self.subgroup(op, *result, &active)?,
                Statement::Barrier | Statement::Pause(_) | Statement::Comment(_) => {}
            }
        }
        Ok(active)
    }

    fn partition(&self, condition: &Expr, items: Vec<usize>) -> Result<(Vec<usize>, Vec<usize>)> {
        let mut holds = Vec::new();
        let mut fails = Vec::new();
        for item in items {
            if self.bits(condition, item)? != 0 { &mut holds } else { &mut fails }.push(item);
        }
        Ok((holds, fails))
    }

    fn place_of(&self, id: VariableId) -> Place {
        Place { root: Root::Variable(id), path: Vec::new(), ty: self.program.variables[id.0].ty.clone() }
    }

    fn assign(&mut self, place: &Place, value: &Expr, items: &[usize]) -> Result<()> {
        for &item in items {
            if value.ty().scalar().is_some() {
                self.write_bits(place, self.bits(value, item)?, item)?;
            } else {
                self.write(place, &self.bytes(value, item)?, item)?;
            }
        }
        Ok(())
    }

    fn atomic(
        &mut self,
        op: AtomicOp,
        element: &Place,
        operands: &[Expr],
        old: Option<VariableId>,
        item: usize,
    ) -> Result<()> {
        let current = to_bits(self.read(element, item)?);
        let operands = operands.iter().map(|operand| self.bits(operand, item)).collect::<Result<Vec<_>>>()?;
        let combined = |op| evaluate::apply(op, scalar_of(&element.load()), [current, operands[0], 0]);
        let new = match op {
            AtomicOp::Store | AtomicOp::Swap => operands[0],
            AtomicOp::CompareAndSwap if current == operands[0] => operands[1],
            AtomicOp::Load | AtomicOp::CompareAndSwap => current,
            AtomicOp::Add => combined(Op::Add),
            AtomicOp::Min => combined(Op::Min),
            AtomicOp::Max => combined(Op::Max),
            AtomicOp::And => combined(Op::And),
            AtomicOp::Or => combined(Op::Or),
            AtomicOp::Xor => combined(Op::Xor),
        };
        self.write_bits(element, new, item)?;
        old.map_or(Ok(()), |old| self.write_bits(&self.place_of(old), current, item))
    }

    fn subgroup(&mut self, op: &SubgroupOp, result: Option<VariableId>, active: &[usize]) -> Result<()> {
        let size = self.program.subgroup_size as usize;
        for subgroup in active.chunk_by(|left, right| left / size == right / size) {
            if subgroup.len() < size {
                bail!("only some work-items of a subgroup reach a subgroup operation");
            }
            let of_all =
                |expr| subgroup.iter().map(|&item| self.bits(expr, item)).collect::<Result<Vec<_>>>();
            let results = match op {
                SubgroupOp::Shuffle(value, source) => {
                    let values = of_all(value)?;
                    of_all(source)?.into_iter().map(|source| values[source as usize % size]).collect()
                }
                SubgroupOp::Ballot(condition) => {
                    vec![of_all(condition)?.into_iter().rev().fold(0, |votes, vote| votes << 1 | vote); size]
                }
                SubgroupOp::Barrier => Vec::new(),
            };
            for (&item, bits) in subgroup.iter().zip(results) {
                result.map_or(Ok(()), |result| self.write_bits(&self.place_of(result), bits, item))?;
            }
        }
        Ok(())
    }

    fn storage(&self, root: &Root) -> &[u8] {
        match root {
            Root::Variable(id) => &self.variables[id.0],
            Root::Element(id, _) if self.program.memories[id.0].space == Space::Buffer => {
                self.arguments[self.positions[id.0]].bytes()
            }
            Root::Element(id, _) => &self.shared[id.0],
        }
    }

    /// Where `place` starts in its root's [`storage`](Self::storage).
    fn offset(&self, place: &Place, item: usize) -> Result<usize> {
        let (name, mut ty, first) = match &place.root {
            Root::Variable(id) => {
                (&self.program.variables[id.0].name, &self.program.variables[id.0].ty, item)
            }
            Root::Element(id, index) => {
                let memory = &self.program.memories[id.0];
                (&memory.name, &memory.element, self.bits(index, item)? as usize)
            }
        };
        let mut offset = first.saturating_mul(ty.size());
        if offset.saturating_add(ty.size()) > self.storage(&place.root).len() {
            bail!("index {first} is out of bounds of `{name}`");
        }
        for selector in &place.path {
            let position = match selector {
                Selector::Member(position) => *position,
                Selector::Index(index) => self.bits(index, item)? as usize,
            };
            let Some(member) = ty.member(position) else {
                bail!("index {position} is out of bounds of `{name}`")
            };
            offset +=
                if let crate::Type::Array(..) = ty { position * member.size() } else { ty.offset(position) };
            ty = member;
        }
        Ok(offset)
    }

    fn read(&self, place: &Place, item: usize) -> Result<&[u8]> {
        Ok(&self.storage(&place.root)[self.offset(place, item)?..][..place.ty.size()])
    }

    fn write_bits(&mut self, place: &Place, bits: u64, item: usize) -> Result<()> {
        self.write(place, &bits.to_le_bytes()[..place.ty.size()], item)
    }

    fn write(&mut self, place: &Place, bytes: &[u8], item: usize) -> Result<()> {
        let offset = self.offset(place, item)?;
        let storage: &mut [u8] = match &place.root {
            Root::Variable(id) => &mut self.variables[id.0],
            Root::Element(id, _) if self.program.memories[id.0].space != Space::Buffer => {
                &mut self.shared[id.0]
            }
            Root::Element(id, _) => match &mut self.arguments[self.positions[id.0]] {
                Argument::Write(bytes) => bytes,
                Argument::Read(_) => {
                    bail!("`{}` was passed only for reading", self.program.memories[id.0].name)
                }
            },
        };
        storage[offset..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    /// The value of a scalar expression.
    fn bits(&self, expr: &Expr, item: usize) -> Result<u64> {
        Ok(match expr.kind() {
            ExprKind::Constant(bits) => *bits,
            ExprKind::Builtin(builtin, axis) => {
                let group_size = self.group_size.map(|along| along as usize);
                let along_all = match builtin {
                    Builtin::LocalId => coordinates(item, group_size),
                    Builtin::GroupId => self.group,
                    Builtin::GroupSize => group_size,
                    Builtin::GroupCount => self.groups,
                };
                along_all[*axis] as u64
            }
            ExprKind::Load(place) => to_bits(self.read(place, item)?),
            ExprKind::Op(op, operands) => {
                let mut values = [0; 3];
                for (value, operand) in values.iter_mut().zip(operands) {
                    *value = self.bits(operand, item)?;
                }
                evaluate::apply(*op, scalar_of(&operands[0]), values)
            }
            ExprKind::Cast(value) => {
                evaluate::cast(scalar_of(value), scalar_of(expr), self.bits(value, item)?)
            }
            ExprKind::Bitcast(value) => self.bits(value, item)?,
            ExprKind::Select(condition, yes, no) => {
                self.bits(if self.bits(condition, item)? != 0 { yes } else { no }, item)?
            }
            ExprKind::Zero | ExprKind::Compose(_) | ExprKind::Member(..) | ExprKind::Call(..) => {
                to_bits(&self.bytes(expr, item)?)
            }
        })
    }

    /// The value of any expression.
    fn bytes(&self, expr: &Expr, item: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; expr.ty().size()];
        match expr.kind() {
            ExprKind::Zero => {}
            ExprKind::Load(place) => bytes.copy_from_slice(self.read(place, item)?),
            ExprKind::Select(condition, yes, no) => {
                return self.bytes(if self.bits(condition, item)? != 0 { yes } else { no }, item);
            }
            ExprKind::Compose(members) => {
                for ((offset, ty), member) in expr.ty().members().into_iter().zip(members) {
                    bytes[offset..][..ty.size()].copy_from_slice(&self.bytes(member, item)?);
                }
            }
            ExprKind::Member(whole, position) => {
                let offset = whole.ty().offset(*position);
                bytes.copy_from_slice(&self.bytes(whole, item)?[offset..][..expr.ty().size()]);
            }
            ExprKind::Call(routine, arguments) => {
                let values =
                    arguments.iter().map(|value| self.bytes(value, item)).collect::<Result<Vec<_>>>()?;
                let mut arguments: Vec<_> = values.iter().map(|value| Argument::Read(value)).collect();
                let mut callee = Machine::new(&routine.program, [1; 3], [1; 3], &mut arguments)?;
                callee.block(&routine.program.body, vec![0], &mut Vec::new())?;
                return callee.bytes(&routine.result, 0);
            }
            _ => bytes.copy_from_slice(&self.bits(expr, item)?.to_le_bytes()[..expr.ty().size()]),
        }
        Ok(bytes)
    }
}
