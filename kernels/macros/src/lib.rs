//! The macros of Wakeline's kernel language. The core's `lang` module documents and re-exports them.
//!
//! A marked function becomes three things:
//!
//! - **The host function**: the body as Rust, with operators and indexing routed to functions that define their edge cases.
//! - **Its syntax**, as a constant tree that `wakeline-ir` lowers when the kernel is loaded.
//! - **A probe**: a copy of the body that is type-checked and never run. Each literal, constant, cast and call in it is tied to a
//!   variable outside, so that rustc's inference fills in what the tree lacks. The macro itself infers nothing.
//!
//! Generated code must name the crate that its user depends on, so each macro exists once for the core and once for the facade.

mod body;
mod function;
mod helper;
mod kernel;
mod parameter;
mod value;

use proc_macro::TokenStream;
use proc_macro2::TokenStream as Tokens;
use quote::quote;

/// What stands in an attribute's parentheses.
struct Options {
    /// The crate that generated code names. `crate = path` gives it, for a renamed dependency.
    root: Tokens,
    /// `cold`, for a kernel that is compiled in one form only.
    is_cold: bool,
    /// `no_host`, for a kernel whose body is not compiled for the host.
    lacks_host: bool,
}

fn attribute(
    expand: fn(&Options, Tokens) -> syn::Result<Tokens>,
    root: Tokens,
    given: TokenStream,
    item: TokenStream,
) -> TokenStream {
    let mut options = Options { root, is_cold: false, lacks_host: false };
    let parser = syn::meta::parser(|option| {
        if option.path.is_ident("crate") {
            let path: syn::Path = option.value()?.parse()?;
            options.root = quote!(#path);
        } else if option.path.is_ident("cold") {
            options.is_cold = true;
        } else if option.path.is_ident("no_host") {
            options.lacks_host = true;
        } else {
            return Err(option.error("the options are `crate = path`, and for a kernel `cold` and `no_host`"));
        }
        Ok(())
    });
    syn::parse_macro_input!(given with parser);
    expand(&options, item.into()).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Makes a kernel of a function. The `lang` module describes the language.
#[proc_macro_attribute]
pub fn kernel(options: TokenStream, item: TokenStream) -> TokenStream {
    attribute(kernel::expand, quote!(::wakeline_core), options, item)
}

/// Lets kernels call a function, or the methods of an `impl` or a trait. Other code can call them as before.
#[proc_macro_attribute]
pub fn helper(options: TokenStream, item: TokenStream) -> TokenStream {
    attribute(helper::expand, quote!(::wakeline_core), options, item)
}

/// Lets kernels use a struct whose fields are all values.
#[proc_macro_derive(Value, attributes(value))]
pub fn value(item: TokenStream) -> TokenStream {
    value::expand(quote!(::wakeline_core), item.into()).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Makes a kernel of a function. The `lang` module describes the language.
#[proc_macro_attribute]
pub fn facade_kernel(options: TokenStream, item: TokenStream) -> TokenStream {
    attribute(kernel::expand, quote!(::wakeline), options, item)
}

/// Lets kernels call a function, or the methods of an `impl` or a trait. Other code can call them as before.
#[proc_macro_attribute]
pub fn facade_helper(options: TokenStream, item: TokenStream) -> TokenStream {
    attribute(helper::expand, quote!(::wakeline), options, item)
}

/// Lets kernels use a struct whose fields are all values.
#[proc_macro_derive(FacadeValue, attributes(value))]
pub fn facade_value(item: TokenStream) -> TokenStream {
    value::expand(quote!(::wakeline), item.into()).unwrap_or_else(syn::Error::into_compile_error).into()
}
