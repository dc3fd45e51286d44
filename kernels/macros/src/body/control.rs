//! Translates blocks, branches, loops and jumps.

use proc_macro2::TokenStream as Tokens;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Block, Error, Expr, ExprIf, ExprMatch, Item, Label, Lifetime, Pat, Result, Stmt};

use super::patterns::{ArmPattern, only_binding};
use super::{Code, Mode, Translator, unit, unsupported};

#[derive(PartialEq)]
enum TargetKind {
    Loop,
    Block,
    /// The body of a function or a closure.
    Body,
}

/// Something that a jump can leave.
pub(super) struct Target {
    kind: TargetKind,
    label: Option<Lifetime>,
    id: usize,
    is_used: bool,
}

impl Translator {
    pub(super) fn block(&mut self, block: &Block) -> Result<Code> {
        let support = &self.support;
        let imports = (self.depth == 0).then(|| {
            let of_probe = (self.mode == Mode::Probe).then(|| quote!(NewComplex as _));
            quote!(#[allow(unused_imports)] use #support::{AsSlice as _, AsValue as _, #of_probe};)
        });
        self.depth += 1;
        let codes: Vec<_> =
            self.scoped(|this| block.stmts.iter().map(|statement| this.statement(statement)).collect())?;
        self.depth -= 1;
        let (rust, mut nodes): (Vec<_>, Vec<_>) =
            codes.into_iter().map(|code| (code.rust, code.node)).unzip();
        if matches!(block.stmts.last(), Some(Stmt::Expr(_, Some(_)))) {
            nodes.push(unit());
        }
        Ok(Code {
            rust: quote_spanned!(block.brace_token.span=> { #imports #(#rust)* }),
            node: quote!(__Node::Block(&[#(#nodes),*])),
        })
    }

    fn statement(&mut self, statement: &Stmt) -> Result<Code> {
        match statement {
            Stmt::Local(local) if !local.attrs.is_empty() => {
                unsupported(&local.attrs[0], "attributes on statements")
            }
            Stmt::Local(local) => {
                let Some(initializer) =
                    local.init.as_ref().filter(|initializer| initializer.diverge.is_none())
                else {
                    return unsupported(local, "`let` without a value, or with an `else`");
                };
                let Code { mut rust, node } = self.expr(&initializer.expr)?;
                if matches!(*initializer.expr, Expr::If(_) | Expr::Match(_)) {
                    let assignable = self.support("assignable", initializer.expr.span());
                    rust = quote_spanned!(initializer.expr.span()=> #assignable(#rust));
                }
                let keyword = &local.let_token;
                let written = &local.pat;
                let pattern = self.pattern(&local.pat)?;
                Ok(Code {
                    rust: quote!(#keyword #written = #rust;),
                    node: quote!(__Node::Let(&#pattern, &#node)),
                })
            }
            Stmt::Item(Item::Const(constant)) if self.depth > 1 => {
                unsupported(constant.const_token, "constants in inner blocks: move it to the top of the body")
            }
            Stmt::Item(Item::Const(constant)) => {
                self.items.push(quote!(#constant));
                Ok(Code { rust: quote!(#constant), node: unit() })
            }
            Stmt::Item(item) => unsupported(item, "items within a body, except constants"),
            Stmt::Expr(expr, semicolon) => {
                self.expr(expr).map(|Code { rust, node }| Code { rust: quote!(#rust #semicolon), node })
            }
            Stmt::Macro(call) if !call.attrs.is_empty() => {
                unsupported(&call.attrs[0], "attributes on statements")
            }
            Stmt::Macro(call) => {
                self.macro_call(&call.mac).map(|Code { rust, node }| Code { rust: quote!(#rust;), node })
            }
        }
    }

    /// Translates `inner` as something that jumps can leave. Returns its id, and whether any does.
    fn target(
        &mut self,
        kind: TargetKind,
        label: Option<&Label>,
        inner: impl FnOnce(&mut Self) -> Result<Code>,
    ) -> Result<(Code, usize, bool)> {
        let id = self.next_number();
        self.targets.push(Target { kind, label: label.map(|label| label.name.clone()), id, is_used: false });
        let code = inner(self);
        let is_used = self.targets.pop().is_some_and(|target| target.is_used);
        Ok((code?, id, is_used))
    }

    fn leavable(
        &mut self,
        kind: TargetKind,
        label: Option<&Label>,
        inner: impl FnOnce(&mut Self) -> Result<Code>,
    ) -> Result<Code> {
        let (Code { rust, node }, id, is_used) = self.target(kind, label, inner)?;
        Ok(Code {
            rust: quote!(#label #rust),
            node: if is_used { quote!(__Node::Labelled(#id, &#node)) } else { node },
        })
    }

    /// Translates the body of a function or a closure.
    pub(super) fn returning(&mut self, body: impl FnOnce(&mut Self) -> Result<Code>) -> Result<Code> {
        self.leavable(TargetKind::Body, None, body)
    }

    fn find_target(&mut self, jump: &Expr, is_wanted: impl Fn(&Target) -> bool) -> Result<usize> {
        let found =
            self.targets.iter_mut().rfind(|target| is_wanted(target) || target.kind == TargetKind::Body);
        let target = found
            .filter(|target| is_wanted(target))
            .ok_or_else(|| Error::new_spanned(jump, "this is outside its loop"))?;
        target.is_used = true;
        Ok(target.id)
    }

    fn find_loop(&mut self, jump: &Expr, label: Option<&Lifetime>) -> Result<usize> {
        self.find_target(jump, |target| {
            if label.is_some() { target.label.as_ref() == label } else { target.kind == TargetKind::Loop }
        })
    }

    fn leave(&mut self, id: usize, head: Tokens, value: Option<&Expr>) -> Result<Code> {
        let Code { rust, node } =
            value.map_or(Ok(Code { rust: quote!(), node: unit() }), |value| self.expr(value))?;
        Ok(Code { rust: quote!(#head #rust), node: quote!(__Node::Break(#id, &#node)) })
    }

    pub(super) fn control(&mut self, expr: &Expr) -> Result<Code> {
        match expr {
            Expr::Block(block) => {
                self.leavable(TargetKind::Block, block.label.as_ref(), |this| this.block(&block.block))
            }
            Expr::Unsafe(block) => {
                let keyword = &block.unsafe_token;
                let Code { rust, node } = self.block(&block.block)?;
                Ok(Code { rust: quote!(#keyword #rust), node })
            }
            Expr::If(branch) => self.branch(branch),
            Expr::Match(arms) => self.arms(arms),
            Expr::Loop(repeated) => {
                let label = repeated.label.as_ref();
                let keyword = &repeated.loop_token;
                let (Code { rust, node }, id, _) =
                    self.target(TargetKind::Loop, label, |this| this.block(&repeated.body))?;
                Ok(Code {
                    rust: quote!(#label #keyword #rust),
                    node: quote!(__Node::Loop(#id, None, &#node)),
                })
            }
            Expr::While(repeated) => {
                let label = repeated.label.as_ref();
                let keyword = &repeated.while_token;
                let Code { rust: condition, node: test } = self.expr(&repeated.cond)?;
                let (Code { rust, node }, id, _) =
                    self.target(TargetKind::Loop, label, |this| this.block(&repeated.body))?;
                Ok(Code {
                    rust: quote!(#label #keyword #condition #rust),
                    node: quote!(__Node::Loop(#id, Some(&#test), &#node)),
                })
            }
            Expr::ForLoop(repeated) => self.scoped(|this| {
                let label = repeated.label.as_ref();
                let keyword = &repeated.for_token;
                let written = &repeated.pat;
                let Code { rust: iterator, node: items } = this.expr(&repeated.expr)?;
                let pattern = this.pattern_of_references(written)?;
                let (Code { rust, node }, id, _) =
                    this.target(TargetKind::Loop, label, |this| this.block(&repeated.body))?;
                Ok(Code {
                    rust: quote!(#label #keyword #written in #iterator #rust),
                    node: quote!(__Node::For(#id, &#pattern, &#items, &#node)),
                })
            }),
            Expr::Break(jump) => {
                let keyword = &jump.break_token;
                let label = jump.label.as_ref();
                self.find_loop(expr, label)
                    .and_then(|id| self.leave(id, quote!(#keyword #label), jump.expr.as_deref()))
            }
            Expr::Continue(jump) => self
                .find_loop(expr, jump.label.as_ref())
                .map(|id| Code { rust: quote!(#jump), node: quote!(__Node::Continue(#id)) }),
            Expr::Return(jump) => {
                let keyword = &jump.return_token;
                let id = self.find_target(expr, |target| target.kind == TargetKind::Body)?;
                self.leave(id, quote!(#keyword), jump.expr.as_deref())
            }
            _ => unsupported(expr, "such expression"),
        }
    }

    fn branch(&mut self, branch: &ExprIf) -> Result<Code> {
        let keyword = &branch.if_token;
        let Code { rust: condition, node: test } = self.expr(&branch.cond)?;
        let Code { rust: yes, node: yes_node } = self.block(&branch.then_branch)?;
        let Code { rust: no, node: no_node } = match &branch.else_branch {
            Some((keyword, no)) => {
                self.expr(no).map(|Code { rust, node }| Code { rust: quote!(#keyword #rust), node })?
            }
            None => Code { rust: quote!(), node: unit() },
        };
        Ok(Code {
            rust: quote!(#keyword #condition #yes #no),
            node: quote!(__Node::If(&[#test, #yes_node, #no_node])),
        })
    }

    fn arms(&mut self, whole: &ExprMatch) -> Result<Code> {
        let Code { rust: subject, node: subject_node } = self.expr(&whole.expr)?;
        let mut arms = Vec::new();
        let mut nodes = Vec::new();
        let mut limits = Vec::new();
        for arm in &whole.arms {
            if let Some(attribute) = arm.attrs.first() {
                return unsupported(attribute, "attributes on arms");
            }
            let (written, guard) = match &arm.pat {
                Pat::Guard(guarded) => (&*guarded.pat, Some(&*guarded.guard)),
                plain => (plain, None),
            };
            self.scoped(|this| {
                let mut pattern = ArmPattern::default();
                this.arm_pattern(written, &mut pattern)?;
                let (guard, guard_node) = match guard.map(|guard| this.expr(guard)).transpose()? {
                    Some(Code { rust, node }) => (quote!(if #rust), quote!(Some(#node))),
                    None => (quote!(), quote!(None)),
                };
                let Code { rust: body, node } = this.expr(&arm.body)?;
                let written = if this.mode == Mode::Probe { only_binding(written) } else { quote!(#written) };
                let ranges = pattern.ranges;
                let binding = pattern.binding.unwrap_or_else(|| quote!(__Pattern::Wildcard));
                arms.push(quote!(#written #guard => #body,));
                nodes.push(quote!(__Arm { ranges: &[#(#ranges),*], binding: #binding, guard: #guard_node, body: #node }));
                limits.extend(pattern.limits);
                Ok(())
            })?;
        }
        let keyword = &whole.match_token;
        let tie = self.support("subject", whole.expr.span());
        let subject = quote_spanned!(whole.expr.span()=> #tie(#subject, [#(#limits),*]));
        Ok(Code {
            rust: quote!(#keyword #subject { #(#arms)* }),
            node: quote!(__Node::Match(&#subject_node, &[#(#nodes),*])),
        })
    }
}
