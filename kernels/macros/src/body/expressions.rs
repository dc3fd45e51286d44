//! Translates expressions that only compute.

use proc_macro2::{Span, TokenStream as Tokens, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{BinOp, Error, Expr, ExprBinary, ExprCast, ExprStruct, ExprUnary, Lit, RangeLimits, Result, UnOp};

use super::{Code, Mode, Translator, member_name, probe_self, site, source_text, unsupported};

/// The expression without parentheses, visible or not.
pub(super) fn bare(expr: &Expr) -> &Expr {
    match expr {
        Expr::Paren(inner) => bare(&inner.expr),
        Expr::Group(inner) => bare(&inner.expr),
        _ => expr,
    }
}

fn is_literal(expr: &Expr) -> bool {
    match bare(expr) {
        Expr::Lit(literal) => {
            matches!(literal.lit, Lit::Int(_) | Lit::Float(_) | Lit::Bool(_) | Lit::Byte(_))
        }
        Expr::Unary(ExprUnary { op: UnOp::Neg(_), expr, .. }) => {
            matches!(bare(expr), Expr::Lit(_)) && is_literal(expr)
        }
        _ => false,
    }
}

/// The support function for each operator.
const OPERATORS: [(&str, &str); 16] = [
    ("+", "add"),
    ("-", "sub"),
    ("*", "mul"),
    ("/", "div"),
    ("%", "rem"),
    ("&", "and"),
    ("|", "or"),
    ("^", "xor"),
    ("<<", "shl"),
    (">>", "shr"),
    ("==", "eq"),
    ("!=", "ne"),
    ("<", "lt"),
    ("<=", "le"),
    (">", "gt"),
    (">=", "ge"),
];

impl Translator {
    pub(super) fn expr(&mut self, expr: &Expr) -> Result<Code> {
        if let Some(TokenTree::Punct(first)) = expr.to_token_stream().into_iter().next()
            && first.as_char() == '#'
        {
            return Err(Error::new(first.span(), "kernels have no attributes on statements or expressions"));
        }
        let span = expr.span();
        match expr {
            Expr::Paren(_) | Expr::Group(_) => {
                let Code { rust, node } = self.expr(bare(expr))?;
                Ok(Code { rust: quote_spanned!(Span::mixed_site().located_at(span)=> (#rust)), node })
            }
            _ if is_literal(expr) => {
                let mut code = self.constant(span, expr);
                if self.is_within_cast && self.mode == Mode::Host {
                    // A cast would lend its type to the literal here, and cannot in the probe.
                    code.rust = quote_spanned!(span=> ::core::convert::identity(#expr));
                }
                Ok(code)
            }
            Expr::Path(_) => self.name(expr),
            Expr::Const(_) => Ok(self.constant(span, expr)),
            Expr::Unary(unary) => self.unary(unary),
            Expr::Binary(binary) => self.binary(binary),
            Expr::Cast(cast) => self.cast(cast),
            Expr::Assign(assign) => self.assign(&assign.left, None, &assign.right, expr),
            Expr::Reference(reference) => self.reference(reference),
            Expr::Field(_) | Expr::Index(_) => self.place(expr, None),
            Expr::Tuple(tuple) => {
                let (rust, nodes) = self.list(&tuple.elems)?;
                Ok(Code {
                    rust: quote_spanned!(span=> (#(#rust,)*)),
                    node: quote!(__Node::Tuple(&[#(#nodes),*])),
                })
            }
            Expr::Array(array) => {
                let (rust, nodes) = self.list(&array.elems)?;
                Ok(self.compose(
                    span,
                    quote_spanned!(span=> [#(#rust),*]),
                    (0..nodes.len()).map(|at| at.to_string()),
                    &nodes,
                ))
            }
            Expr::Repeat(repeat) => {
                let Code { rust, node } = self.expr(&repeat.expr)?;
                let len = &repeat.len;
                let (slot, rust) = self.tagged(span, quote_spanned!(span=> [#rust; #len]), "type_slot");
                Ok(Code { rust, node: quote!(__Node::Repeat(#slot, &#node)) })
            }
            Expr::Struct(literal) => self.struct_literal(literal),
            Expr::Range(range) => {
                let (Some(start), Some(end)) = (&range.start, &range.end) else {
                    return unsupported(expr, "open ranges, except as an index");
                };
                let Code { rust: first, node: start } = self.expr(start)?;
                let Code { rust: last, node: end } = self.expr(end)?;
                let limits = &range.limits;
                let is_inclusive = matches!(range.limits, RangeLimits::Closed(_));
                Ok(Code {
                    rust: quote!(#first #limits #last),
                    node: quote!(__Node::Range { ends: &[#start, #end], is_inclusive: #is_inclusive }),
                })
            }
            Expr::Call(call) => self.call(call),
            Expr::MethodCall(call) => self.method_call(call),
            Expr::Macro(call) => self.macro_call(&call.mac),
            Expr::Lit(_) => unsupported(expr, "strings or characters"),
            Expr::Closure(_) => {
                unsupported(expr, "closures, except for a group's methods: mark a function with `#[helper]`")
            }
            Expr::Let(_) => unsupported(expr, "`if let` or `while let`"),
            Expr::Try(attempt) => {
                unsupported(attempt.question_token, "`?`: use `assert!` to fail the launch")
            }
            Expr::Async(_) | Expr::Await(_) => unsupported(expr, "`async`"),
            Expr::RawAddr(_) => unsupported(expr, "pointers"),
            _ => self.control(expr),
        }
    }

    pub(super) fn list<'a>(
        &mut self,
        exprs: impl IntoIterator<Item = &'a Expr>,
    ) -> Result<(Vec<Tokens>, Vec<Tokens>)> {
        let codes = exprs.into_iter().map(|expr| self.expr(expr)).collect::<Result<Vec<_>>>()?;
        Ok(codes.into_iter().map(|code| (code.rust, code.node)).unzip())
    }

    fn name(&mut self, expr: &Expr) -> Result<Code> {
        let Some(local) = self.local(expr) else { return Ok(self.constant(expr.span(), expr)) };
        if local.is_group && self.phase.is_some() {
            let message = "within a phase, a group gives only its `index()` and `count()`: lanes there may take different paths";
            return Err(Error::new_spanned(expr, message));
        }
        if self.is_written_in_phase(expr) {
            let message = format!(
                "this phase writes `{0}`, so it can use only the lane's own elements, as `{0}[lane]`",
                local.name
            );
            return Err(Error::new_spanned(expr, message));
        }
        Ok(self.unchecked_name(expr, local.id))
    }

    /// A local, whatever the phase does with it.
    pub(super) fn unchecked_name(&self, expr: &Expr, id: usize) -> Code {
        let is_self = matches!(bare(expr), Expr::Path(path) if path.path.is_ident("self"));
        let rust = if is_self && self.mode == Mode::Probe {
            probe_self(expr.span()).into_token_stream()
        } else {
            expr.to_token_stream()
        };
        Code { rust, node: quote!(__Node::Local(#id)) }
    }

    /// The operand of an operator.
    pub(super) fn operand(&mut self, expr: &Expr) -> Result<Code> {
        let Code { rust, node } = self.expr(expr)?;
        if self.local(expr).is_some_and(|local| local.may_be_reference) {
            let rust = quote_spanned!(expr.span()=> #rust.__as_kernel_value());
            return Ok(Code { rust, node: quote!(__Node::Read(&#node)) });
        }
        Ok(Code { rust, node })
    }

    fn unary(&mut self, unary: &ExprUnary) -> Result<Code> {
        let (symbol, function) = match unary.op {
            UnOp::Neg(_) => ("-", "neg"),
            UnOp::Not(_) => ("!", "not"),
            _ => return self.place(&Expr::Unary(unary.clone()), None),
        };
        let Code { rust, node } = self.operand(&unary.expr)?;
        let function = self.support(function, unary.op.span());
        Ok(Code {
            rust: quote_spanned!(unary.op.span()=> #function(#rust)),
            node: quote!(__Node::Unary(#symbol, &#node)),
        })
    }

    fn binary(&mut self, binary: &ExprBinary) -> Result<Code> {
        let operator = &binary.op;
        let symbol = binary.op.to_token_stream().to_string();
        let is_lazy = matches!(operator, BinOp::And(_) | BinOp::Or(_));
        if !is_lazy && OPERATORS.iter().all(|(known, _)| *known != symbol) {
            let plain = symbol.strip_suffix('=').unwrap_or_default();
            return self.assign(&binary.left, Some((plain, operator.span())), &binary.right, binary);
        }
        let Code { rust: left, node: left_node } = self.operand(&binary.left)?;
        let Code { rust: right, node: right_node } = self.operand(&binary.right)?;
        let (rust, site) = if is_lazy {
            (quote!(#left #operator #right), quote!(""))
        } else {
            self.operate(&symbol, operator.span(), [left, right], binary)
        };
        Ok(Code { rust, node: quote!(__Node::Binary(#symbol, &[#left_node, #right_node], #site)) })
    }

    /// The call that applies an operator, and the site of its check.
    pub(super) fn operate(
        &self,
        symbol: &str,
        span: Span,
        [left, right]: [Tokens; 2],
        whole: &dyn ToTokens,
    ) -> (Tokens, Tokens) {
        let function =
            OPERATORS.iter().find(|(known, _)| *known == symbol).map_or("unknown", |(_, function)| function);
        let function = self.support(function, span);
        if matches!(symbol, "/" | "%") {
            let site = site(span, &format!("`{}` divides by zero", source_text(whole)));
            (quote_spanned!(span=> #function(#left, #right, #site)), site)
        } else {
            (quote_spanned!(span=> #function(#left, #right)), quote!(""))
        }
    }

    fn cast(&mut self, cast: &ExprCast) -> Result<Code> {
        let keyword = &cast.as_token;
        let ty = &cast.ty;
        if matches!(**ty, syn::Type::Ptr(_)) {
            return unsupported(ty, "pointers");
        }
        if is_literal(&cast.expr) {
            return Ok(self.constant(cast.span(), cast));
        }
        let outer = std::mem::replace(&mut self.is_within_cast, true);
        let operand = self.expr(&cast.expr);
        self.is_within_cast = outer;
        let Code { rust, node } = operand?;
        let (slot, rust) = self.tagged(ty.span(), quote!(#rust #keyword #ty), "type_slot");
        Ok(Code { rust, node: quote!(__Node::Builtin("cast", &[#node], Some(#slot), "")) })
    }

    pub(super) fn compose(
        &mut self,
        span: Span,
        rust: Tokens,
        names: impl Iterator<Item = String>,
        nodes: &[Tokens],
    ) -> Code {
        let (slot, rust) = self.tagged(span, rust, "type_slot");
        Code { rust, node: quote!(__Node::Compose(#slot, &[#(#names),*], &[#(#nodes),*])) }
    }

    fn struct_literal(&mut self, literal: &ExprStruct) -> Result<Code> {
        if literal.qself.is_some() || literal.fields.iter().any(|field| !field.attrs.is_empty()) {
            return unsupported(literal, "qualified paths or attributes in a struct's value");
        }
        let (mut values, nodes) =
            self.list(literal.fields.iter().map(|field| &field.expr).chain(literal.rest.as_deref()))?;
        let rest = literal.rest.as_ref().and_then(|_| values.pop()).map(|rest| quote!(..#rest));
        // Lints would take `x: x` for the user's.
        let fields = literal.fields.iter().zip(values).map(|(field, value)| {
            let member = &field.member;
            if field.colon_token.is_none() && value.to_string() == member_name(member) {
                value
            } else {
                quote!(#member: #value)
            }
        });
        let path = &literal.path;
        let names = literal.fields.iter().map(|field| member_name(&field.member));
        Ok(self.compose(
            path.span(),
            quote_spanned!(literal.brace_token.span=> #path { #(#fields,)* #rest }),
            names,
            &nodes,
        ))
    }
}
