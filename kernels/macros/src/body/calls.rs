//! Translates calls of helpers, of the language's own methods, and of macros.

use proc_macro2::{Ident, TokenStream as Tokens};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{
    Error, Expr, ExprCall, ExprClosure, ExprMethodCall, ExprPath, Lit, Macro, PathSegment, Result, Token,
    parse_quote,
};

use super::expressions::bare;
use super::methods::{CONSTRUCTORS, Route, route};
use super::{Code, Mode, Phase, Translator, site, source_text, unit, unsupported};
use crate::helper::probe_name;

/// The methods whose result has a type that only rustc knows.
const CONVERSIONS: [&str; 5] = ["cast", "to_bits", "to_f32", "to_f64", "to_words"];

const TAKE_CLOSURES: [&str; 5] = ["each", "reduce", "scan", "scan_runs", "inclusive_scan"];

const PRIMITIVES: &str = "bool i8 i16 i32 i64 isize u8 u16 u32 u64 usize f16 bf16 f32 f64";

fn is_type_name(name: &Ident) -> bool {
    let name = name.to_string();
    name.starts_with(char::is_uppercase) || PRIMITIVES.split(' ').any(|primitive| primitive == name)
}

fn is_standard_crate(segment: &PathSegment) -> bool {
    segment.ident == "std" || segment.ident == "core"
}

/// Whether it is a call of `iter` or `iter_mut`, which gives an iterator that only a `for` loop can take.
fn is_iterator(expr: &Expr) -> bool {
    matches!(bare(expr), Expr::MethodCall(call) if call.method == "iter" || call.method == "iter_mut")
}

impl Translator {
    pub(super) fn call(&mut self, call: &ExprCall) -> Result<Code> {
        let (Expr::Path(path), None) = (bare(&call.func), self.local(&call.func)) else {
            return unsupported(&call.func, "calls through values: name a `#[helper]`");
        };
        let mut segments = path.path.segments.iter().rev();
        let last = segments.next().expect("a path has a segment");
        let name = last.ident.to_string();
        let span = last.ident.span();
        let owner = segments.next().map(|segment| &segment.ident).filter(|owner| is_type_name(owner));
        if matches!(name.as_str(), "size_of" | "align_of") {
            return Ok(self.constant(span, call));
        }
        let (arguments, nodes) = self.list(&call.args)?;
        let plain = quote_spanned!(call.paren_token.span=> #path(#(#arguments),*));
        let primitive = owner.filter(|owner| PRIMITIVES.split(' ').any(|primitive| *owner == primitive));
        let method = nodes.len().checked_sub(1).and_then(|rest| route(&name, rest));
        if name.starts_with(char::is_uppercase) {
            Ok(self.compose(span, plain, (0..nodes.len()).map(|at| at.to_string()), &nodes))
        } else if (owner.is_some() || path.qself.is_some())
            && nodes.len() == 1
            && CONSTRUCTORS.contains(&name.as_str())
        {
            let function = self.constructor(path, last);
            let rust = quote_spanned!(call.paren_token.span=> #function(#(#arguments),*));
            let (slot, rust) = self.tagged(span, rust, "type_slot");
            Ok(Code { rust, node: quote!(__Node::Builtin(#name, &[#(#nodes),*], Some(#slot), "")) })
        } else if let (Some(primitive), Some(route)) = (primitive, method) {
            let (mut arguments, receiver) = (arguments.clone(), &arguments[0]);
            arguments[0] = quote_spanned!(span=> ::core::convert::identity::<#primitive>(#receiver));
            Ok(self.builtin(route, &last.ident, &last.arguments, arguments, nodes, call))
        } else if owner.is_none() && path.path.segments.first().is_some_and(is_standard_crate) {
            unsupported(
                path,
                "functions of the standard library: use a method, such as `a.min(b)`, or write a `#[helper]`",
            )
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

    /// The language's own function for a path such as `T::from_bits`.
    fn constructor(&self, path: &ExprPath, last: &PathSegment) -> Tokens {
        let owner =
            path.qself.as_ref().map(|qualified| qualified.ty.to_token_stream()).unwrap_or_else(|| {
                let root = &path.path.leading_colon;
                let segments = path.path.segments.iter();
                let owner: Vec<_> = segments.take(path.path.segments.len() - 1).collect();
                let is_trait = owner
                    .last()
                    .is_some_and(|last| ["From", "Number", "Value"].iter().any(|name| last.ident == name));
                if is_trait { quote!(_) } else { quote!(#root #(#owner)::*) }
            });
        let name = last.ident.to_string();
        let span = last.ident.span();
        let through = |owning_trait| {
            let owning_trait = self.support(owning_trait, span);
            quote_spanned!(span=> <#owner as #owning_trait>::#last)
        };
        let function = self.support(&name, span);
        match name.as_str() {
            "from" => quote_spanned!(span=> #function::<#owner, _>),
            "from_f32" => quote_spanned!(span=> #function::<#owner>),
            "from_bits" => through("Number"),
            _ => through("Value"),
        }
    }

    /// A method of the language. `arguments` and `nodes` start with the receiver.
    fn builtin(
        &mut self,
        route: Route,
        method: &Ident,
        generics: &dyn ToTokens,
        mut arguments: Vec<Tokens>,
        mut nodes: Vec<Tokens>,
        whole: &dyn ToTokens,
    ) -> Code {
        let name = method.to_string();
        let span = method.span();
        let problem = match name.as_str() {
            "step_by" => Some("has a step of zero"),
            "broadcast" => Some("names a lane that the group lacks"),
            "div_ceil" | "rem_euclid" => Some("divides by zero"),
            _ => None,
        };
        let check = problem.map(|problem| site(span, &format!("`{}` {problem}", source_text(whole))));
        let receiver = arguments.remove(0);
        let function = self.support(&name, span);
        let on = |receiver: Tokens| quote_spanned!(span=> #receiver.#method #generics(#(#arguments),*));
        let value = quote_spanned!(span=> #receiver.__as_kernel_value());
        let mut rust = match route {
            _ if name == "broadcast" || name == "step_by" => {
                quote_spanned!(span=> #function(#receiver, #(#arguments,)* #check))
            }
            Route::Trait(owner) => {
                let owner = self.support(owner, span);
                quote_spanned!(span=> #owner::#method #generics(#value #(, #arguments)*))
            }
            Route::Function => quote_spanned!(span=> #function(#value, #(#arguments,)* #check)),
            Route::Helper => {
                let probe = probe_name(&format_ident!("function", span = span));
                let node = &nodes[0];
                nodes[0] = quote!(__Node::Read(&#node));
                let arguments = quote_spanned!(span=> (#value #(, #arguments)*));
                return self.helper_call(
                    method,
                    quote!(#function #arguments),
                    quote!(#function::#probe #arguments),
                    &nodes,
                );
            }
            Route::Iterator => {
                quote_spanned!(span=> ::core::iter::Iterator::#method(#receiver #(, #arguments)*))
            }
            Route::Slice if name.ends_with("_mut") => {
                on(quote_spanned!(span=> #receiver.__as_mutable_kernel_slice()))
            }
            Route::Slice => on(quote_spanned!(span=> #receiver.__as_kernel_slice())),
            Route::Inherent => on(receiver),
            Route::Unsafe => {
                let unsafely = self.support("unsafely", span);
                let call = on(receiver);
                quote_spanned!(span=> #unsafely(#call))
            }
        };
        let mut slot = quote!(None);
        if CONVERSIONS.contains(&name.as_str()) || name.starts_with("shared") {
            let finish = if name.starts_with("shared") { "shared_slot" } else { "type_slot" };
            let (id, tagged) = self.tagged(span, rust, finish);
            rust = tagged;
            slot = quote!(Some(#id));
        }
        let check = check.unwrap_or_else(|| quote!(""));
        Code { rust, node: quote!(__Node::Builtin(#name, &[#(#nodes),*], #slot, #check)) }
    }

    pub(super) fn method_call(&mut self, call: &ExprMethodCall) -> Result<Code> {
        let ExprMethodCall { dot_token, method, turbofish, .. } = call;
        let name = method.to_string();
        let local = self.local(&call.receiver);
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
        let mut arguments = vec![receiver.rust];
        let mut nodes = vec![receiver.node];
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

        let receiver = &arguments[0];
        let rest = &arguments[1..];
        let through = |method: &Ident| quote_spanned!(call.paren_token.span=> #receiver #dot_token #method #turbofish(#(#rest),*));
        match route(&name, rest.len()) {
            None if is_iterator(&call.receiver) => unsupported(method, "such method: write a `for` loop"),
            None => Ok(self.helper_call(method, through(method), through(&probe_name(method)), &nodes)),
            Some(route) => {
                let route =
                    if is_group && matches!(name.as_str(), "min" | "max") { Route::Inherent } else { route };
                Ok(self.builtin(route, method, turbofish, arguments, nodes, call))
            }
        }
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
        let name = call.path.segments.last().map(|last| last.ident.to_string()).unwrap_or_default();
        let span = call.path.span();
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
        let site = site(span, &text);
        let fail = self.support("fail", span);
        let Some(condition) = condition else {
            return Ok(Code {
                rust: quote_spanned!(span=> #fail(#site)),
                node: quote!(__Node::Panic(#site)),
            });
        };
        let Code { rust, node } = self.expr(&condition)?;
        let check = self.support("check", span);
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
