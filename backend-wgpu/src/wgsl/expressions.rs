//! Emits expressions. One may add statements before the one that it is for, which is safe since none has an effect.

use wakeline_core::ir::{Builtin, Expr, ExprKind, Place, Root, Scalar, Selector, Struct, Type, VariableId};

use super::{Emitter, identifier, literal};
use crate::interface::HIDDEN_ZEROS;

/// A longer expression gets a name, since naga's parser limits how deep they nest.
const MAX_TEXT: usize = 160;

pub(super) fn field_name(structure: &Struct, position: usize) -> String {
    format!("{}_{position}", identifier(&structure.fields[position].0))
}

pub(super) fn member(ty: &Type, position: usize) -> String {
    match ty {
        Type::Struct(structure) => format!(".{}", field_name(structure, position)),
        _ => format!("[{position}]"),
    }
}

/// Whether it is safe and cheap to evaluate even where its value is not chosen.
fn is_harmless(expr: &Expr) -> bool {
    match expr.kind() {
        ExprKind::Load(place) => place.indices().next().is_none(),
        ExprKind::Call(..) => false,
        _ => expr.operands().into_iter().all(is_harmless),
    }
}

impl Emitter<'_> {
    pub(super) fn variable_name(&self, id: VariableId) -> String {
        format!("{}_{}", identifier(&self.program.variables[id.0].name), id.0)
    }

    /// Its text needs no parentheses as an operand.
    pub(super) fn expr(&mut self, expr: &Expr) -> String {
        let expr = &self.folded(expr);
        let ty = expr.ty();
        let scalar = ty.scalar().unwrap_or(Scalar::Bool);
        let text = match expr.kind() {
            ExprKind::Constant(bits) => literal(scalar, *bits),
            ExprKind::Zero => format!("{}()", self.ty(ty)),
            ExprKind::Builtin(builtin, axis) => {
                let vector = match builtin {
                    Builtin::LocalId => "local_id",
                    Builtin::GroupId => "group_id",
                    // WGSL refuses a constant that overflows, so this is a variable.
                    Builtin::GroupSize => "group_size",
                    Builtin::GroupCount => "group_count",
                };
                format!("{vector}.{}", ["x", "y", "z"][*axis])
            }
            ExprKind::Load(place) => match place.root {
                Root::Variable(id) => self.variable_place(id, place),
                Root::Element(id, ref index) => self.load(id, index, place),
            },
            ExprKind::Op(op, operands) => {
                let operands: Vec<_> = operands.iter().map(|operand| self.folded(operand)).collect();
                self.operation(*op, &operands)
            }
            ExprKind::Cast(value) => self.cast(value, scalar),
            ExprKind::Bitcast(value) => self.expr(value),
            ExprKind::Select(condition, yes, no) => self.select(condition, yes, no),
            ExprKind::Compose(members) => {
                let members = self.list(members);
                format!("{}({members})", self.ty(ty))
            }
            ExprKind::Member(whole, position) => self.expr(whole) + &member(whole.ty(), *position),
            ExprKind::Call(routine, arguments) => {
                format!("{}({})", self.routine(routine), self.list(arguments))
            }
        };
        if text.len() > MAX_TEXT { self.keep(text) } else { text }
    }

    /// Those of `values` that have a size, with commas between them.
    pub(super) fn list(&mut self, values: &[Expr]) -> String {
        let sized = values.iter().filter(|value| value.ty().size() > 0);
        sized.map(|value| self.expr(value)).collect::<Vec<_>>().join(", ")
    }

    /// An index as a `u32`, which reaches all of any memory.
    pub(super) fn index(&mut self, index: &Expr) -> String {
        self.expr(&index.clone().cast(Scalar::U32))
    }

    pub(super) fn variable_place(&mut self, id: VariableId, place: &Place) -> String {
        let mut text = self.variable_name(id);
        let mut ty = &self.program.variables[id.0].ty;
        for selector in &place.path {
            let (suffix, position) = match (selector, ty) {
                (Selector::Member(position), _) => (member(ty, *position), *position),
                (Selector::Index(index), Type::Array(_, len)) => match self.folded(index).as_constant() {
                    // WGSL refuses a constant that is out of bounds, even in code that never runs.
                    Some(at) => (member(ty, (at as usize).min(len - 1)), 0),
                    None => (format!("[{}]", self.index(index)), 0),
                },
                (Selector::Index(_), _) => unreachable!("the program was validated"),
            };
            text += &suffix;
            ty = ty.member(position).unwrap_or(ty);
        }
        text
    }

    /// NVIDIA's driver turns a choice between a sum of 64 bits and a limit into a saturating sum of 32, so it must not know the limit.
    fn choice(&mut self, value: &Expr) -> String {
        let text = self.expr(value);
        let is_wide_constant = self.constant(value).is_some() && value.ty().size() == 8;
        if is_wide_constant { format!("({text} ^ u64({}))", HIDDEN_ZEROS[0]) } else { text }
    }

    /// WGSL's own `select` evaluates both values, and takes only scalars.
    fn select(&mut self, condition: &Expr, yes: &Expr, no: &Expr) -> String {
        if let Some(known) = self.folded(condition).as_constant() {
            return self.expr(if known == 1 { yes } else { no });
        }
        let condition = self.expr(condition);
        if yes.ty().scalar().is_some() && is_harmless(yes) && is_harmless(no) {
            return format!("select({}, {}, {condition})", self.choice(no), self.choice(yes));
        }
        let name = self.new_name();
        let ty = self.ty(yes.ty());
        self.line(format!("var {name}: {ty};"));
        for (head, value) in [(format!("if {condition} {{"), yes), ("} else {".into(), no)] {
            self.line(head);
            self.depth += 1;
            let value = self.expr(value);
            self.line(format!("{name} = {value};"));
            self.depth -= 1;
        }
        self.line("}");
        name
    }
}
