//! Translates places and assignments, and holds a phase to writing only what its lane owns.

use proc_macro2::{Span, TokenStream as Tokens};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{
    Error, Expr, ExprIndex, ExprRange, ExprReference, ExprUnary, RangeLimits, Result, UnOp, parse_quote,
};

use super::expressions::bare;
use super::{Code, Translator, member_name, site, source_text};

/// The expression that a place lies directly within.
fn container(place: &Expr) -> Option<&Expr> {
    match bare(place) {
        Expr::Field(field) => Some(&field.base),
        Expr::Index(index) => Some(&index.expr),
        Expr::Unary(ExprUnary { op: UnOp::Deref(_), expr, .. }) => Some(expr),
        _ => None,
    }
}

impl Translator {
    pub(super) fn is_written_in_phase(&self, expr: &Expr) -> bool {
        self.phase
            .zip(self.local(expr))
            .is_some_and(|(phase, local)| self.written.contains(&(phase.number, local.id)))
    }

    /// Notes that a phase writes `place`, or refuses it if that cannot be the lane's own.
    fn note_write(&mut self, place: &Expr) -> Result<()> {
        let Some(phase) = self.phase else { return Ok(()) };
        let mut root = place;
        let mut step = None;
        while let Some(outer) = container(root) {
            (root, step) = (outer, Some(bare(root)));
        }
        let Some(local) = self.local(root).filter(|local| local.id < phase.first_local) else {
            return Ok(());
        };
        if !matches!(step, Some(Expr::Index(index)) if !matches!(bare(&index.index), Expr::Range(_))) {
            let message = format!(
                "every lane would write `{}`: write it outside the phase, from what `group.sum`, `group.broadcast` or the like gives",
                local.name
            );
            return Err(Error::new_spanned(place, message));
        }
        self.written.insert((phase.number, local.id));
        Ok(())
    }

    /// Translates a place. Its indices go to statements in `hoisted`, if that is given, so that they may read what the place is in.
    pub(super) fn place(&mut self, place: &Expr, mut hoisted: Option<&mut Vec<Tokens>>) -> Result<Code> {
        let Some(outer) = container(place) else { return self.expr(place) };
        let is_owned = matches!(bare(place), Expr::Index(_)) && self.is_written_in_phase(outer);
        let Code { mut rust, node } = match self.local(outer) {
            Some(local) if is_owned => self.unchecked_name(outer, local.id),
            _ => self.place(outer, hoisted.as_deref_mut())?,
        };
        if matches!(bare(outer), Expr::Unary(_)) {
            rust = quote!((#rust));
        }
        match bare(place) {
            Expr::Field(field) => {
                let dot = &field.dot_token;
                let member = &field.member;
                let name = member_name(&field.member);
                Ok(Code { rust: quote!(#rust #dot #member), node: quote!(__Node::Field(&#node, #name)) })
            }
            Expr::Index(index) => {
                let Code { rust: mut position, node } = self.position(index, &node, is_owned)?;
                if let Some(hoisted) = hoisted {
                    let name = format_ident!("__index{}", hoisted.len(), span = index.index.span());
                    hoisted.push(quote!(let #name = #position;));
                    position = name.into_token_stream();
                }
                Ok(Code { rust: quote_spanned!(index.bracket_token.span=> #rust[#position]), node })
            }
            _ => Ok(Code {
                rust: quote_spanned!(bare(place).span()=> *#rust),
                node: quote!(__Node::Dereference(&#node)),
            }),
        }
    }

    /// What goes between the brackets, and the node of the whole.
    fn position(&mut self, index: &ExprIndex, whole: &Tokens, is_owned: bool) -> Result<Code> {
        let span = index.index.span();
        let site = site(span, &format!("`{}` is out of bounds", source_text(index)));
        if let (Expr::Range(range), false) = (bare(&index.index), is_owned) {
            return self.window(range, whole, &site);
        }
        let Code { rust, node } = self.expr(&index.index)?;
        let function = self.support(if is_owned { "owned" } else { "at" }, span);
        Ok(Code {
            rust: quote_spanned!(span=> #function(#rust, #site)),
            node: quote!(__Node::Index(&[#whole, #node], #site)),
        })
    }

    fn window(&mut self, range: &ExprRange, whole: &Tokens, site: &Tokens) -> Result<Code> {
        let start = range.start.as_deref().cloned().unwrap_or_else(|| parse_quote!(0usize));
        let end = range.end.as_deref().map(|end| match range.limits {
            RangeLimits::Closed(_) => parse_quote!(usize::saturating_add(#end, 1)),
            RangeLimits::HalfOpen(_) => end.clone(),
        });
        let (ends, nodes) = self.list([&start].into_iter().chain(&end))?;
        let start = &ends[0];
        let end = ends.get(1).map_or(quote!(None), |end| quote!(Some(#end)));
        let function = self.support("window", range.span());
        Ok(Code {
            rust: quote_spanned!(range.span()=> #function(#start, ::core::option::Option::#end, #site)),
            node: quote!(__Node::Window(&[#whole #(, #nodes)*], #site)),
        })
    }

    pub(super) fn reference(&mut self, reference: &ExprReference) -> Result<Code> {
        let ampersand = &reference.and_token;
        let mutability = &reference.mutability;
        if mutability.is_some() {
            self.note_write(&reference.expr)?;
        }
        let Code { rust, node } = self.expr(&reference.expr)?;
        let is_mutable = mutability.is_some();
        Ok(Code {
            rust: quote!(#ampersand #mutability #rust),
            node: quote!(__Node::Reference { target: &#node, is_mutable: #is_mutable }),
        })
    }

    pub(super) fn assign(
        &mut self,
        target: &Expr,
        operator: Option<(&str, Span)>,
        value: &Expr,
        whole: &dyn ToTokens,
    ) -> Result<Code> {
        if let (Expr::Tuple(targets), None) = (bare(target), operator) {
            let names: Vec<_> = (0..targets.elems.len())
                .map(|at| format_ident!("assigned{at}", span = Span::mixed_site()))
                .collect();
            let targets = targets.elems.iter();
            return self.expr(&parse_quote!({ let (#(#names,)*) = #value; #(#targets = #names;)* }));
        }
        self.note_write(target)?;
        let Code { rust: right, node: value_node } =
            if operator.is_some() { self.operand(value) } else { self.expr(value) }?;
        let mut hoisted = Vec::new();
        let Code { rust: place, node: place_node } = self.place(target, Some(&mut hoisted))?;
        let value = format_ident!("__value", span = value.span());
        let slot = format_ident!("__place", span = target.span());
        let (update, symbol, site) = match operator {
            Some((symbol, span)) => {
                let (result, site) = self.operate(symbol, span, [quote!(*#slot), quote!(#value)], whole);
                (
                    quote_spanned!(target.span()=> let #slot = &mut #place; *#slot = #result;),
                    quote!(Some(#symbol)),
                    site,
                )
            }
            None => {
                let assignable = self.support("assignable", target.span());
                (quote_spanned!(target.span()=> #place = #assignable(#value);), quote!(None), quote!(""))
            }
        };
        Ok(Code {
            rust: quote!({ let #value = #right; #(#hoisted)* #update }),
            node: quote!(__Node::Assign(#symbol, &[#value_node, #place_node], #site)),
        })
    }
}
