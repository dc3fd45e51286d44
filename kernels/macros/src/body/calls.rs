//! Translates calls of helpers, of the language's own methods, and of macros.

use proc_macro2::{Ident, TokenStream as Tokens};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{
    Error, Expr, ExprCall, ExprClosure, ExprMethodCall, ExprPath, Lit, Macro, Result, Token, parse_quote,
};

use super::expressions::bare;
use super::{Code, Mode, Phase, Translator, site, source_text, unit, unsupported};
use crate::helper::probe_name;

/// The methods that the language has, by the number of their arguments after the receiver.
const METHODS: [&str; 5] = [
    "abs sqrt floor ceil trunc round round_ties_even fract recip exp exp2 exp_m1 ln ln_1p log2 log10 cbrt sin cos tan asin acos \
     atan sinh cosh tanh is_nan is_finite is_infinite is_sign_negative count_ones leading_zeros trailing_zeros wrapping_neg conj \
     norm_sqr cast to_bits to_f32 to_f64 to_words len is_empty iter iter_mut rev enumerate copied index count position shape \
     shared shared_uninit load subgroup_size sync_subgroup",
    "min max copysign powf hypot atan2 div_ceil rem_euclid abs_diff mul_high wrapping_add wrapping_sub wrapping_mul \
     saturating_add saturating_sub rotate_left rotate_right get_unchecked get_unchecked_mut zip step_by nth each sum prefix_sum \
     store swap fetch_add fetch_sub fetch_min fetch_max fetch_and fetch_or fetch_xor ballot pause",
    "mul_add clamp reduce inclusive_scan broadcast compare_and_swap shuffle",
    "scan",
    "scan_runs",
];

/// Those whose result has a type that only rustc knows, and the functions of one argument that are like them.
const CONVERSIONS: [&str; 5] = ["cast", "to_bits", "to_f32", "to_f64", "to_words"];
const CONSTRUCTORS: [&str; 4] = ["from", "from_bits", "from_f32", "from_words"];

/// Those whose versions in the standard library or in `half` panic or differ, so that the host calls ours.
const REDEFINED: [&str; 6] = ["abs", "min", "max", "clamp", "div_ceil", "rem_euclid"];

const TAKE_CLOSURES: [&str; 5] = ["each", "reduce", "scan", "scan_runs", "inclusive_scan"];

const PRIMITIVES: &str = "bool i8 i16 i32 i64 isize u8 u16 u32 u64 usize f16 bf16 f32 f64";

pub(crate) fn is_builtin_method(name: &str, arguments: usize) -> bool {
    METHODS.get(arguments).is_some_and(|names| names.split_whitespace().any(|known| known == name))
}

fn is_type_name(name: &Ident) -> bool {
    let name = name.to_string();
    name.starts_with(char::is_uppercase) || PRIMITIVES.split(' ').any(|primitive| primitive == name)
}

impl Translator {
    pub(super) fn call(&mut self, call: &ExprCall) -> Result<Code> {
        let (Expr::Path(path), None) = (bare(&call.func), self.local(&call.func)) else {
            return unsupported(&call.func, "calls through values: name a `#[helper]`");
        };
        let mut segments = path.path.segments.iter().rev();
        let last = segments.next().expect("a path has a segment");
        let (name, span) = (last.ident.to_string(), last.ident.span());
        let owner = segments.next().map(|segment| &segment.ident).filter(|owner| is_type_name(owner));
        if matches!(name.as_str(), "size_of" | "align_of") {
            return Ok(self.constant(span, call));
        }
        let (arguments, nodes) = self.list(&call.args)?;
        let plain = quote_spanned!(call.paren_token.span=> #path(#(#arguments),*));
        let is_number = owner.is_some_and(|owner| PRIMITIVES.split(' ').any(|primitive| owner == primitive));
        if name.starts_with(char::is_uppercase) {
            Ok(self.compose(span, plain, (0..nodes.len()).map(|at| at.to_string()), &nodes))
        } else if name == "new"
            && owner
                .is_some_and(|owner| ["Complex", "Complex32", "Complex64"].iter().any(|known| owner == known))
        {
            Ok(self.compose(span, plain, ["re", "im"].map(String::from).into_iter(), &nodes))
        } else if (owner.is_some() || path.qself.is_some())
            && nodes.len() == 1
            && CONSTRUCTORS.contains(&name.as_str())
        {
            let (slot, rust) = self.tagged(span, plain, "type_slot");
            Ok(Code { rust, node: quote!(__Node::Builtin(#name, &[#(#nodes),*], Some(#slot), "")) })
        } else if is_number && !nodes.is_empty() && is_builtin_method(&name, nodes.len() - 1) {
            Ok(self.builtin(&last.ident, plain, &arguments, &nodes, call))
        } else {
            let probe = probe_path(path, owner.is_some() || path.qself.is_some());
            Ok(self.helper_call(
                &last.ident,
                plain,
                quote_spanned!(call.paren_token.span=> #probe(#(#arguments),*)),
                &nodes,
            ))
        }
    }

    fn helper_call(&mut self, name: &Ident, plain: Tokens, probe: Tokens, nodes: &[Tokens]) -> Code {
        let tag = self.support("tag", name.span());
        let (slot, variable) = self.slot(name.span(), &quote!(#tag()), "helper_slot");
        let rust = if self.mode == Mode::Probe {
            quote_spanned!(name.span()=> #variable.call(#probe))
        } else {
            plain
        };
        Code { rust, node: quote!(__Node::Call(#slot, &[#(#nodes),*])) }
    }

    /// A method of the language. `arguments` and `nodes` start with the receiver.
    fn builtin(
        &mut self,
        method: &Ident,
        plain: Tokens,
        arguments: &[Tokens],
        nodes: &[Tokens],
        whole: &dyn ToTokens,
    ) -> Code {
        let (name, span) = (method.to_string(), method.span());
        let (mut rust, mut slot, mut check) = (plain, quote!(None), quote!(""));
        let function = self.support(&name, span);
        match name.as_str() {
            "div_ceil" | "rem_euclid" | "step_by" | "broadcast" => {
                let problem = match name.as_str() {
                    "step_by" => "has a step of zero",
                    "broadcast" => "names a lane that the group lacks",
                    _ => "divides by zero",
                };
                check = site(span, &format!("`{}` {problem}", source_text(whole)));
                rust = quote_spanned!(span=> #function(#(#arguments,)* #check));
            }
            name if REDEFINED.contains(&name) => rust = quote_spanned!(span=> #function(#(#arguments),*)),
            name if CONVERSIONS.contains(&name) || name.starts_with("shared") => {
                let (id, tagged) = self.tagged(
                    span,
                    rust,
                    if name.starts_with("shared") { "shared_slot" } else { "type_slot" },
                );
                (rust, slot) = (tagged, quote!(Some(#id)));
            }
            _ => {}
        }
        Code { rust, node: quote!(__Node::Builtin(#name, &[#(#nodes),*], #slot, #check)) }
    }

    pub(super) fn method_call(&mut self, call: &ExprMethodCall) -> Result<Code> {
        let ExprMethodCall { dot_token, method, turbofish, .. } = call;
        let (name, local) = (method.to_string(), self.local(&call.receiver));
        let is_group = local.as_ref().is_some_and(|local| local.is_group);
        let is_harmless = matches!(
            name.as_str(),
            "index" | "count" | "len" | "is_empty" | "get_unchecked" | "get_unchecked_mut"
        );
        if is_group && self.phase.is_some() && !is_harmless {
            let message = format!(
                "`{name}` needs the whole group, and lanes within a phase may take different paths: move it out"
            );
            return Err(Error::new(method.span(), message));
        }
        let receiver = match local.filter(|_| is_harmless) {
            Some(local) => self.unchecked_name(&call.receiver, local.id),
            None => self.expr(&call.receiver)?,
        };
        let (mut arguments, mut nodes) = (vec![receiver.rust], vec![receiver.node]);
        for argument in &call.args {
            let Code { mut rust, node } = match bare(argument) {
                Expr::Closure(closure) if is_group && TAKE_CLOSURES.contains(&name.as_str()) => {
                    self.phase_closure(closure)?
                }
                Expr::Closure(_) => return unsupported(method, "such method: write a `for` loop"),
                _ => self.expr(argument)?,
            };
            if name.starts_with("get_unchecked") {
                let position = self.support("position", argument.span());
                rust = quote_spanned!(argument.span()=> #position(#rust));
            }
            arguments.push(rust);
            nodes.push(node);
        }

        let (receiver, rest) = (&arguments[0], &arguments[1..]);
        let through = |method: &Ident| quote_spanned!(call.paren_token.span=> #receiver #dot_token #method #turbofish(#(#rest),*));
        if !is_builtin_method(&name, rest.len()) {
            return Ok(self.helper_call(method, through(method), through(&probe_name(method)), &nodes));
        }
        if is_group && REDEFINED.contains(&name.as_str()) {
            return Ok(Code {
                rust: through(method),
                node: quote!(__Node::Builtin(#name, &[#(#nodes),*], None, "")),
            });
        }
        Ok(self.builtin(method, through(method), &arguments, &nodes, call))
    }

    fn phase_closure(&mut self, closure: &ExprClosure) -> Result<Code> {
        if let Some(keyword) = &closure.capture {
            return unsupported(keyword, "`move` closures");
        }
        let number = self.next_number();
        self.phase = Some(Phase { number, first_local: number });
        let code = self.scoped(|this| {
            let patterns =
                closure.inputs.iter().map(|input| this.pattern(input)).collect::<Result<Vec<_>>>()?;
            let Code { rust, node } = this.returning(|this| this.expr(&closure.body))?;
            let ExprClosure { inputs_begin, inputs, inputs_end, output, .. } = closure;
            Ok(Code {
                rust: quote!(#inputs_begin #inputs #inputs_end #output #rust),
                node: quote!(__Node::Closure(&[#(#patterns),*], &#node)),
            })
        });
        self.phase = None;
        code
    }

    pub(super) fn macro_call(&mut self, call: &Macro) -> Result<Code> {
        let (name, span) = (
            call.path.segments.last().map(|last| last.ident.to_string()).unwrap_or_default(),
            call.path.span(),
        );
        if matches!(name.as_str(), "print" | "println" | "eprint" | "eprintln") {
            return Ok(Code {
                rust: if self.mode == Mode::Host { quote!(#call) } else { quote!(()) },
                node: unit(),
            });
        }
        let arguments =
            || call.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated).map(Vec::from_iter);
        let (condition, message): (Option<Expr>, _) = match name.as_str() {
            "assert" | "assert_eq" | "assert_ne" | "panic" | "unreachable" => {
                match (name.as_str(), &arguments()?[..]) {
                    ("assert", [condition, message @ ..]) => (Some(condition.clone()), message.to_vec()),
                    ("assert_eq", [left, right, message @ ..]) => {
                        (Some(parse_quote!((#left) == (#right))), message.to_vec())
                    }
                    ("assert_ne", [left, right, message @ ..]) => {
                        (Some(parse_quote!((#left) != (#right))), message.to_vec())
                    }
                    ("panic" | "unreachable", message) => (None, message.to_vec()),
                    _ => return Err(Error::new(span, "this needs a condition")),
                }
            }
            _ => {
                return unsupported(
                    &call.path,
                    "macros but `assert!`, `assert_eq!`, `assert_ne!`, `panic!`, `unreachable!` and `println!`",
                );
            }
        };
        let text = match &message[..] {
            [] => format!("`{name}!({})` failed", source_text(&call.tokens)),
            [Expr::Lit(syn::ExprLit { lit: Lit::Str(text), .. })] if !text.value().contains(['{', '}']) => {
                format!("{},", text.value())
            }
            _ => return unsupported(&message[0], "formatting: a message is a plain string"),
        };
        let (site, fail) = (site(span, &text), self.support("fail", span));
        let Some(condition) = condition else {
            return Ok(Code {
                rust: quote_spanned!(span=> #fail(#site)),
                node: quote!(__Node::Panic(#site)),
            });
        };
        let (Code { rust, node }, check) = (self.expr(&condition)?, self.support("check", span));
        Ok(Code {
            rust: quote_spanned!(span=> #check(#rust, #site)),
            node: quote!(__Node::Assert(&#node, #site)),
        })
    }
}

/// The path that a probe calls in place of a helper's.
fn probe_path(path: &ExprPath, is_associated: bool) -> ExprPath {
    let mut path = path.clone();
    let last = path.path.segments.last_mut().expect("a path has a segment");
    if is_associated {
        last.ident = probe_name(&last.ident);
    } else {
        let ident = probe_name(&format_ident!("function", span = last.ident.span()));
        let arguments = std::mem::take(&mut last.arguments);
        path.path.segments.push(syn::PathSegment { ident, arguments });
    }
    path
}
