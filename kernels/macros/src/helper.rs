//! `#[helper]`.
//!
//! Beside each helper stand two hidden functions. One describes it. The other has its signature, and returns the first as a type
//! too, so that a caller's probe learns which instance it calls. A free function keeps them in a struct of its own name.

use proc_macro2::{Ident, Span, TokenStream as Tokens};
use quote::{ToTokens, format_ident, quote};
use syn::{
    Error, FnArg, Generics, ImplItem, Item, ItemFn, ItemImpl, ItemTrait, Result, Signature, TraitItem,
    parse_quote,
};

use crate::Options;
use crate::body::is_reserved;
use crate::function::{self, generic_names, quiet};

const OPERATORS: [&str; 6] = ["Add", "Sub", "Mul", "Div", "Rem", "Neg"];

/// The name of the function that a probe calls in place of `name`. Users read it in rustc's message if they forget the attribute.
pub(crate) fn probe_name(name: &Ident) -> Ident {
    format_ident!("__{name}_marked_as_helper", span = name.span())
}

fn describe_name(name: &Ident) -> Ident {
    format_ident!("__{name}_from_helper_attribute", span = name.span())
}

pub(crate) fn expand(options: &Options, item: Tokens) -> Result<Tokens> {
    if options.is_cold || options.lacks_host {
        return Err(Error::new(Span::call_site(), "a helper's only option is `crate = path`"));
    }
    let root = &options.root;
    match syn::parse2(item)? {
        Item::Fn(item) => free_function(root, item),
        Item::Impl(item) => implementation(root, item),
        Item::Trait(item) => definition(root, item),
        other => Err(Error::new_spanned(other, "`#[helper]` goes on a function, an `impl` or a trait")),
    }
}

fn describe_signature(root: &Tokens, signature: &Signature) -> Tokens {
    let name = describe_name(&signature.ident);
    let (generics, _, bounds) = signature.generics.split_for_impl();
    quote!(fn #name #generics() -> #root::lang::support::Function #bounds)
}

/// `outer` names the generic parameters of the `impl` or the trait.
fn probe(root: &Tokens, signature: &Signature, outer: &[Tokens], describe_path: &Tokens) -> Result<Tokens> {
    if is_reserved(signature) {
        let message =
            "the kernel language has a method of this name and number of arguments: choose another name";
        return Err(Error::new(signature.ident.span(), message));
    }
    let inputs = signature.inputs.iter().map(|input| match input {
        FnArg::Typed(typed) => {
            let ty = &typed.ty;
            quote!(_: #ty)
        }
        FnArg::Receiver(receiver) => receiver.to_token_stream(),
    });
    let output = match &signature.output {
        syn::ReturnType::Type(_, ty) => ty.to_token_stream(),
        syn::ReturnType::Default => quote!(()),
    };
    let name = probe_name(&signature.ident);
    let describe = describe_name(&signature.ident);
    let own = generic_names(&signature.generics);
    let (generics, _, bounds) = signature.generics.split_for_impl();
    Ok(quote! {
        fn #name #generics(#(#inputs),*) -> (#output, impl #root::lang::support::Describe + use<#(#outer,)* #(#own),*>) #bounds {
            (#root::lang::support::any(), #describe_path::#describe::<#(#own),*>)
        }
    })
}

fn names_of(generics: &Generics) -> Vec<Tokens> {
    generic_names(generics).into_iter().map(ToTokens::to_token_stream).collect()
}

/// `#[inline]`, unless the user has chosen. A kernel in another crate must be able to inline the helper.
/// Clippy must not suggest what is outside the language.
fn inline(attributes: &[syn::Attribute]) -> Tokens {
    let inline =
        attributes.iter().all(|attribute| !attribute.path().is_ident("inline")).then(|| quote!(#[inline]));
    quote!(#inline #[allow(clippy::needless_range_loop, clippy::redundant_closure)])
}

fn free_function(root: &Tokens, item: ItemFn) -> Result<Tokens> {
    let ItemFn { attrs, vis, sig, block, .. } = &item;
    let function::Bodies { host, describe } = function::translate(root, sig, block)?;
    let name = &sig.ident;
    let quiet = quiet();
    let inline = inline(attrs);
    // A probe cannot know the original name of a function that was imported under another.
    let anonymous = Signature { ident: format_ident!("function"), ..sig.clone() };
    let describe_signature = describe_signature(root, &anonymous);
    let probe = probe(root, &anonymous, &[], &quote!(Self))?;
    Ok(quote! {
        #(#attrs)* #inline #vis #sig #host

        #[doc(hidden)] #quiet #[allow(non_camel_case_types, missing_debug_implementations)]
        #vis struct #name {}

        #quiet
        impl #name {
            #describe_signature { #describe }
            #[doc(hidden)] pub #probe
        }
    })
}

fn implementation(root: &Tokens, mut item: ItemImpl) -> Result<Tokens> {
    let implemented = item.trait_.as_ref().and_then(|(path, _)| path.segments.last()).map(|last| &last.ident);
    let is_operator = |name: &&Ident| OPERATORS.contains(&name.to_string().trim_end_matches("Assign"));
    if let Some(name) = implemented.filter(is_operator) {
        return Err(Error::new(
            name.span(),
            "kernels have no operators on structs: give it a method, such as `plus`",
        ));
    }
    let outer = names_of(&item.generics);
    let quiet = quiet();
    let mut items = Vec::new();
    for member in std::mem::take(&mut item.items) {
        let ImplItem::Fn(method) = &member else {
            items.push(member);
            continue;
        };
        let syn::ImplItemFn { attrs, vis, sig, block, .. } = method;
        let function::Bodies { host, describe } = function::translate(root, sig, block)?;
        let describe_signature = describe_signature(root, sig);
        let inline = inline(attrs);
        let conditions: Vec<_> = attrs.iter().filter(|attribute| attribute.path().is_ident("cfg")).collect();
        items.push(ImplItem::Verbatim(quote! {
            #(#attrs)* #inline #vis #sig #host
            #(#conditions)* #quiet #describe_signature { #describe }
        }));
        if item.trait_.is_none() {
            let probe = probe(root, sig, &outer, &quote!(Self))?;
            items.push(ImplItem::Verbatim(quote!(#(#conditions)* #[doc(hidden)] #quiet #vis #probe)));
        }
    }
    item.items = items;
    Ok(item.into_token_stream())
}

fn definition(root: &Tokens, mut item: ItemTrait) -> Result<Tokens> {
    let name = &item.ident;
    let own = names_of(&item.generics);
    let quiet = quiet();
    let describe_path = quote!(<Self as #name<#(#own),*>>);
    let outer: Vec<_> = [quote!(Self)].into_iter().chain(own).collect();
    let mut added = Vec::new();
    for member in &item.items {
        let TraitItem::Fn(method) = member else { continue };
        if let Some(body) = &method.default {
            // An `impl` without `#[helper]` could replace it on the host alone.
            return Err(Error::new_spanned(
                body,
                "a method of a `#[helper]` trait cannot have a default body",
            ));
        }
        function::check_signature(&method.sig)?;
        let mut sized = method.sig.clone();
        sized.generics.make_where_clause().predicates.push(parse_quote!(Self: ::core::marker::Sized));
        let describe_signature = describe_signature(root, &method.sig);
        let probe = probe(root, &sized, &outer, &describe_path)?;
        added.push(TraitItem::Verbatim(quote! {
            /// `#[helper]` on the `impl` provides this.
            #[doc(hidden)] #describe_signature;
            #[doc(hidden)] #quiet #probe
        }));
    }
    item.items.extend(added);
    Ok(item.into_token_stream())
}
