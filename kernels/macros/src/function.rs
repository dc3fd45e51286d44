//! Translates one function, for a kernel or a helper.

use proc_macro2::TokenStream as Tokens;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Block, Error, FnArg, GenericParam, Generics, ReceiverKind, Result, Signature, Type};

use crate::body::{Mode, Translator};

/// The bodies of the two functions that stand for a marked one.
pub(crate) struct Bodies {
    pub(crate) host: Tokens,
    /// It takes no arguments, and returns a `Function`.
    pub(crate) describe: Tokens,
}

/// The attribute for generated code that repeats the user's, whose lints have been reported once.
pub(crate) fn quiet() -> Tokens {
    quote!(#[allow(warnings, unused, clippy::all, clippy::pedantic, clippy::restriction)])
}

/// The names of the type and const parameters.
pub(crate) fn generic_names(generics: &Generics) -> Vec<&syn::Ident> {
    let names = generics.params.iter().filter_map(|parameter| match parameter {
        GenericParam::Type(parameter) => Some(&parameter.ident),
        GenericParam::Const(parameter) => Some(&parameter.ident),
        GenericParam::Lifetime(_) => None,
    });
    names.collect()
}

/// The type without the invisible group that `macro_rules!` puts around it.
pub(crate) fn ungrouped(ty: &Type) -> &Type {
    if let Type::Group(group) = ty { ungrouped(&group.elem) } else { ty }
}

/// The last segment of a type's path, such as `Group<256>`.
pub(crate) fn last_segment(ty: &Type) -> Option<&syn::PathSegment> {
    if let Type::Path(path) = ungrouped(ty) { path.path.segments.last() } else { None }
}

pub(crate) fn check_signature(signature: &Signature) -> Result<()> {
    if let Some(token) = &signature.constness {
        return Err(Error::new(token.span, "a kernel or a helper cannot be `const`"));
    }
    if let Some(token) = &signature.asyncness {
        return Err(Error::new(token.span, "a kernel or a helper cannot be `async`"));
    }
    for input in &signature.inputs {
        match input {
            FnArg::Typed(typed) if matches!(*typed.ty, Type::ImplTrait(_)) => {
                return Err(Error::new_spanned(
                    &typed.ty,
                    "kernels have no `impl Trait`: name a generic parameter",
                ));
            }
            FnArg::Receiver(receiver) if matches!(receiver.kind, ReceiverKind::Typed(..)) => {
                return Err(Error::new_spanned(receiver, "a helper takes `self`, `&self` or `&mut self`"));
            }
            _ => {}
        }
    }
    Ok(())
}

pub(crate) fn translate(root: &Tokens, signature: &Signature, block: &Block) -> Result<Bodies> {
    check_signature(signature)?;
    // The first pass finds out what each phase writes, which the others hold its earlier statements to.
    let mut survey = Translator::new(root, Mode::Host, Default::default());
    survey.function(signature, block)?;
    let host = Translator::new(root, Mode::Host, survey.written.clone()).function(signature, block)?.0.rust;
    let mut probe = Translator::new(root, Mode::Probe, survey.written);
    let (code, patterns) = probe.function(signature, block)?;

    let support = quote!(#root::lang::support);
    let bindings = signature.inputs.iter().map(|input| match input {
        FnArg::Typed(typed) => {
            let pattern = &typed.pat;
            let ty = &typed.ty;
            quote!(let #pattern: #ty = #support::any();)
        }
        FnArg::Receiver(receiver) => {
            let name = crate::body::probe_self(receiver.self_token.span);
            let mutability = &receiver.mutability;
            match &receiver.kind {
                ReceiverKind::Reference(_, _, mutability) => {
                    quote!(let #name: &#mutability Self = #support::any();)
                }
                _ => quote!(let #mutability #name: Self = #support::any();),
            }
        }
    });
    let name = signature.ident.to_string();
    let output = &signature.output;
    let items = &probe.items;
    let declarations = &probe.declarations;
    let slots = &probe.slots;
    let body = code.rust;
    let node = code.node;
    let body = quote_spanned!(block.span()=> { #(#bindings)* #body });
    let describe = quote! {
        #(#items)*
        #(#declarations)*
        let _ = || #output #body;
        let mut __slots = ::std::vec::Vec::new();
        #(#slots;)*
        {
            use #support::{Arm as __Arm, Limit as __Limit, Node as __Node, Pattern as __Pattern};
            #support::Function { name: #name, parameters: &[#(#patterns),*], body: &#node, slots: __slots }
        }
    };
    Ok(Bodies { host, describe })
}
