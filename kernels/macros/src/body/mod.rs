//! Translates a function's body to Rust and to a syntax tree, and refuses what is outside the language.

mod calls;
mod control;
mod expressions;
mod methods;
mod patterns;
mod places;

use std::collections::HashSet;

use proc_macro2::{Ident, Span, TokenStream as Tokens, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::{Block, Error, FnArg, Member, ReceiverKind, Result, Signature};

use crate::function::{last_segment, ungrouped};
pub(crate) use methods::is_reserved;

/// Which copy of the body is being made.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    Host,
    Probe,
}

/// One piece of the body, as Rust and as an expression for its `Node`.
pub(crate) struct Code {
    pub(crate) rust: Tokens,
    pub(crate) node: Tokens,
}

#[derive(Clone)]
struct Local {
    name: Ident,
    id: usize,
    is_group: bool,
    /// It is a parameter that is a reference, or it comes from a `for` loop. An operator takes the value behind it.
    may_be_reference: bool,
}

/// A closure that each lane runs. Locals with lower ids are the group's.
#[derive(Clone, Copy)]
struct Phase {
    number: usize,
    first_local: usize,
}

pub(crate) struct Translator {
    support: Tokens,
    mode: Mode,
    /// The locals in scope, the innermost last.
    locals: Vec<Local>,
    /// The last number given to a local, a label or a phase.
    numbers: usize,
    targets: Vec<control::Target>,
    phase: Option<Phase>,
    /// Each phase's number, with the group's locals that it writes.
    pub(crate) written: HashSet<(usize, usize)>,
    is_within_cast: bool,
    /// The blocks around the current expression.
    depth: usize,
    /// The body's constant items, which slots may use.
    pub(crate) items: Vec<Tokens>,
    /// The statements that declare the probe's variables, and the calls that add slots for them.
    pub(crate) declarations: Vec<Tokens>,
    pub(crate) slots: Vec<Tokens>,
}

/// What a probe calls `self`, since it has no receiver.
pub(crate) fn probe_self(span: Span) -> Ident {
    Ident::new("__self", span)
}

pub(crate) fn member_name(member: &Member) -> String {
    match member {
        Member::Named(name) => name.unraw().to_string(),
        Member::Unnamed(index) => index.index.to_string(),
    }
}

fn unsupported<T>(tokens: impl ToTokens, what: &str) -> Result<T> {
    Err(Error::new_spanned(tokens, format!("kernels have no {what}")))
}

fn unit() -> Tokens {
    quote!(__Node::Block(&[]))
}

/// The expansion of `macro_rules!` that a name comes from. Stable Rust tells it only in a span's debug text, as `#3 bytes(..)`.
fn hygiene(name: &Ident) -> String {
    format!("{:?}", name.span()).split(' ').next().unwrap_or_default().into()
}

/// Tokens as people space them.
fn source_text(tokens: &dyn ToTokens) -> String {
    let text = tokens.to_token_stream().to_string().replace('\n', " ");
    let text = [(" [", "["), (" .. ", ".."), (" . ", "."), (" :: ", "::"), (" ()", "()")]
        .into_iter()
        .fold(text, |text, (loose, tight)| text.replace(loose, tight));
    // A `*` that follows no operand is a dereference.
    let mut pieces = text.split("* ");
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let is_product =
            text.trim_end().ends_with(|last: char| last.is_alphanumeric() || "_)]".contains(last));
        text.extend([if is_product { "* " } else { "*" }, piece]);
    }
    text
}

/// What a check says when it fails: `text`, and where `span` is.
fn site(span: Span, text: &str) -> Tokens {
    quote_spanned!(span=> ::core::concat!(#text, " at ", ::core::file!(), ":", ::core::line!()))
}

impl Translator {
    pub(crate) fn new(root: &Tokens, mode: Mode, written: HashSet<(usize, usize)>) -> Self {
        let (locals, targets, items, declarations, slots) = Default::default();
        let support = quote!(#root::lang::support);
        Self {
            support,
            mode,
            locals,
            numbers: 0,
            targets,
            phase: None,
            written,
            is_within_cast: false,
            depth: 0,
            items,
            declarations,
            slots,
        }
    }

    /// The body, and the `Pattern` of each parameter.
    pub(crate) fn function(&mut self, signature: &Signature, block: &Block) -> Result<(Code, Vec<Tokens>)> {
        let mut patterns = Vec::new();
        for input in &signature.inputs {
            match input {
                FnArg::Typed(typed) => {
                    let is_reference = matches!(ungrouped(&typed.ty), syn::Type::Reference(_));
                    patterns.push(if is_reference {
                        self.pattern_of_references(&typed.pat)
                    } else {
                        self.pattern(&typed.pat)
                    }?);
                    if last_segment(&typed.ty).is_some_and(|segment| segment.ident == "Group") {
                        self.locals
                            .last_mut()
                            .filter(|_| matches!(*typed.pat, syn::Pat::Ident(_)))
                            .into_iter()
                            .for_each(|group| group.is_group = true);
                    }
                }
                FnArg::Receiver(receiver) => {
                    let by_reference = matches!(receiver.kind, ReceiverKind::Reference(..));
                    let binding = self.declare(
                        &Ident::new("self", receiver.self_token.span),
                        receiver.mutability.is_some(),
                    );
                    patterns.push(
                        quote!(__Pattern::Receiver { by_reference: #by_reference, binding: &#binding }),
                    );
                }
            }
        }
        Ok((self.returning(|this| this.block(block))?, patterns))
    }

    fn next_number(&mut self) -> usize {
        self.numbers += 1;
        self.numbers
    }

    /// Brings a local into scope, and returns its `Pattern`.
    fn declare(&mut self, name: &Ident, is_mutable: bool) -> Tokens {
        let id = self.next_number();
        let text = name.unraw().to_string();
        self.locals.push(Local { name: name.clone(), id, is_group: false, may_be_reference: false });
        quote!(__Pattern::Name { id: #id, name: #text, is_mutable: #is_mutable })
    }

    /// The local that an expression names, if it is just such a name.
    fn local(&self, expr: &syn::Expr) -> Option<Local> {
        let syn::Expr::Path(path) = expressions::bare(expr) else { return None };
        let name = path.path.get_ident().filter(|_| path.qself.is_none())?;
        let candidates = || self.locals.iter().rev().filter(|local| local.name.unraw() == name.unraw());
        candidates()
            .find(|local| hygiene(&local.name) == hygiene(name))
            .or_else(|| candidates().next())
            .cloned()
    }

    /// Translates with a scope for the locals that `inner` declares.
    fn scoped<T>(&mut self, inner: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outer = self.locals.len();
        let result = inner(self);
        self.locals.truncate(outer);
        result
    }

    /// The path of a function in the core's `support`, which rustc will blame on `span`.
    fn support(&self, name: &str, span: Span) -> Tokens {
        let respan = |mut token: TokenTree| {
            token.set_span(token.span().located_at(span));
            token
        };
        let (support, name): (Tokens, _) =
            (self.support.clone().into_iter().map(respan).collect(), Ident::new(name, span));
        quote_spanned!(span=> #support::#name)
    }

    /// Adds a slot whose variable starts as `value`, and from which the support function `finish` makes it.
    fn slot(&mut self, span: Span, value: &Tokens, finish: &str) -> (usize, Ident) {
        let id = self.slots.len();
        let variable = Ident::new(&format!("__slot{id}"), span);
        let finish = self.support(finish, span);
        self.declarations.push(quote!(let #variable = #value;));
        let slots = quote!(&mut __slots);
        self.slots.push(quote_spanned!(span=> #finish(#variable, #slots)));
        (id, variable)
    }

    /// A slot for the value of `constant`, and the Rust that stands for it.
    fn constant(&mut self, span: Span, constant: &dyn ToTokens) -> Code {
        let constant = constant.to_token_stream();
        let (id, variable) = self.slot(span, &constant, "constant_slot");
        let rust = if self.mode == Mode::Probe { variable.into_token_stream() } else { constant };
        Code { rust, node: quote!(__Node::Constant(#id)) }
    }

    /// A slot for the type of `rust`, and the Rust that stands for that.
    fn tagged(&mut self, span: Span, rust: Tokens, finish: &str) -> (usize, Tokens) {
        let tag = self.support("tag", span);
        let (id, variable) = self.slot(span, &quote!(#tag()), finish);
        (id, if self.mode == Mode::Probe { quote_spanned!(span=> #variable.of(#rust)) } else { rust })
    }
}
