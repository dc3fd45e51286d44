//! `#[kernel]`.

use proc_macro2::TokenStream as Tokens;
use quote::{ToTokens, format_ident, quote};
use syn::{Error, FnArg, ItemFn, Result, ReturnType, Safety, Signature};

use crate::Options;
use crate::function::{self, generic_names, last_segment, quiet};
use crate::parameter::{Parameter, Role, first_argument};

/// A kernel's signature.
struct Entry<'a> {
    root: &'a Tokens,
    support: Tokens,
    signature: Signature,
    /// Its `Item` or `Group`.
    first: syn::Type,
    is_group: bool,
    parameters: Vec<Parameter>,
}

pub(crate) fn expand(options: &Options, item: Tokens) -> Result<Tokens> {
    let root = &options.root;
    let ItemFn { attrs, vis, sig, block, .. } = syn::parse2(item)?;
    let entry = Entry::parse(root, sig)?;
    let Entry { support, signature, .. } = &entry;
    let function::Bodies { host, describe } = function::translate(root, signature, &block)?;

    let name = &signature.ident;
    let quiet = quiet();
    let (generics, arguments, bounds) = signature.generics.split_for_impl();
    let types = signature.generics.type_params().map(|parameter| &parameter.ident);
    let docs = attrs.iter().filter(|attribute| attribute.path().is_ident("doc"));
    let run_on_host = entry.run_on_host();
    let loading = entry.loading(options)?;
    let launch = entry.launch();
    Ok(quote! {
        #(#attrs)*
        #[doc(hidden)]
        #[inline(always)]
        #[allow(clippy::too_many_arguments, clippy::needless_range_loop, clippy::redundant_closure)]
        #signature #host

        #(#docs)*
        #[allow(non_camel_case_types, dead_code)]
        #vis struct #name #generics #bounds {
            loaded: #support::Loaded,
            generics: ::core::marker::PhantomData<fn(#(#types),*)>,
        }

        #quiet
        impl #generics #name #arguments #bounds {
            #loading
            #launch
            fn describe() -> #support::Function { #describe }
            #run_on_host
        }

        impl #generics ::core::clone::Clone for #name #arguments #bounds {
            fn clone(&self) -> Self {
                Self { loaded: self.loaded.clone(), generics: self.generics }
            }
        }

        impl #generics ::core::fmt::Debug for #name #arguments #bounds {
            fn fmt(&self, formatter: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                ::core::fmt::Debug::fmt(&self.loaded, formatter)
            }
        }
    })
}

impl<'a> Entry<'a> {
    fn parse(root: &'a Tokens, mut signature: Signature) -> Result<Self> {
        if let ReturnType::Type(_, ty) = &signature.output {
            return Err(Error::new_spanned(ty, "a kernel returns nothing: write to an output"));
        }
        if let Some(lifetime) = signature.generics.lifetimes().next() {
            return Err(Error::new_spanned(lifetime, "a kernel has no lifetime parameters"));
        }
        let expected = "a kernel's first parameter is an `Item` or a `Group<LANES>`";
        let first = match signature.inputs.first() {
            Some(FnArg::Typed(first)) => (*first.ty).clone(),
            _ => return Err(Error::new(signature.paren_token.span.join(), expected)),
        };
        let is_group = match last_segment(&first) {
            Some(segment) if segment.ident == "Item" || segment.ident == "Group" => segment.ident == "Group",
            _ => return Err(Error::new_spanned(first, expected)),
        };
        let typed = signature.inputs.iter_mut().skip(1).filter_map(|input| match input {
            FnArg::Typed(typed) => Some(typed),
            FnArg::Receiver(_) => None,
        });
        let mut typed: Vec<_> = typed.collect();
        let parameters = typed.iter_mut().map(|input| Parameter::parse(input)).collect::<Result<Vec<_>>>()?;
        for (input, parameter) in typed.into_iter().zip(&parameters) {
            if parameters.iter().any(|other| other.is_divided_by(&parameter.name)) {
                input.attrs.push(syn::parse_quote!(#[allow(unused_variables)]));
            }
        }
        Ok(Self { root, support: quote!(#root::lang::support), signature, first, is_group, parameters })
    }

    fn run_on_host(&self) -> Tokens {
        let Self { root, support, first, parameters, .. } = self;
        let takes = parameters.iter().map(Parameter::take);
        let mut dividers = quote!(());
        let mut shares = quote!(());
        for parameter in parameters {
            if let Some(divider) = parameter.divider(support, parameters) {
                let name = &parameter.name;
                dividers = quote!((#divider, #dividers));
                shares = quote!((#name, #shares));
            }
        }
        let name = &self.signature.ident;
        let generics = generic_names(&self.signature.generics);
        let names = parameters.iter().map(|parameter| &parameter.name);
        // A parameter may have the kernel's own name.
        let body = format_ident!("__body");
        let mut call = quote!(#body(__first #(, #names)*));
        if let Safety::Unsafe(token) = &self.signature.safety {
            call = quote!(#token { #call });
        }
        quote! {
            fn run_on_host(__arguments: &mut #root::HostArgs<'_>) {
                let #body = #name::<#(#generics),*>;
                let mut __arguments = #support::Arguments::new(__arguments);
                #(#takes)*
                __arguments.run::<#first, _>(#dividers, #[inline(always)] move |__first, #shares| #call);
            }
        }
    }

    fn loading(&self, options: &Options) -> Result<Tokens> {
        let Self { root, support, first, parameters, .. } = self;
        let inputs = parameters
            .iter()
            .map(|parameter| parameter.input(support, parameters))
            .collect::<Result<Vec<_>>>()?;
        let constants = parameters.iter().filter(|parameter| matches!(parameter.role, Role::Constant));
        let (names, types): (Vec<_>, Vec<_>) =
            constants.map(|constant| (&constant.name, &constant.ty)).unzip();
        let name = self.signature.ident.to_string();
        let is_cold = options.is_cold;
        let host = if options.lacks_host {
            quote!(::core::option::Option::None)
        } else {
            quote!(::core::option::Option::Some(Self::run_on_host))
        };
        Ok(quote! {
            /// Compiles the kernel for `device`, or finds it compiled.
            pub async fn load(device: &#root::Device #(, #names: #types)*) -> #root::Result<Self> {
                let loaded = #support::Loaded::new(device, Self::definition(#(#names),*)).await?;
                ::core::result::Result::Ok(Self { loaded, generics: ::core::marker::PhantomData })
            }

            /// Loads the [`definition`](Self::definition) after `tune` has added variants to it.
            ///
            /// # Safety
            ///
            /// Each variant takes the parameters of the generated source, and is sound whenever a launch of the Rust body is.
            pub async unsafe fn load_tuned(
                device: &#root::Device,
                #(#names: #types,)*
                tune: impl ::core::ops::FnOnce(#root::Kernel) -> #root::Kernel,
            ) -> #root::Result<Self> {
                let loaded = #support::Loaded::new(device, Self::definition(#(#names),*).map(tune)).await?;
                ::core::result::Result::Ok(Self { loaded, generics: ::core::marker::PhantomData })
            }

            /// The kernel in all its forms, for printing or compiling its source.
            pub fn definition(#(#names: #types),*) -> #root::Result<#root::Kernel> {
                #support::define::<#first>(#name, Self::describe, &[#(#inputs),*], #host, #is_cold)
            }

            /// The untyped kernel, which says whether the device got a variant.
            pub fn loaded(&self) -> &#root::LoadedKernel {
                self.loaded.kernel()
            }
        })
    }

    fn launch(&self) -> Tokens {
        let Self { root, parameters, .. } = self;
        let axes = first_argument(&self.first)
            .filter(|axes| !self.is_group && axes.to_token_stream().to_string() != "1");
        // These names cannot clash with the user's.
        let [queue, shape, count] = ["queue", "shape", "count"].map(|name| {
            let is_taken = parameters.iter().any(|parameter| parameter.name == name);
            if is_taken { format_ident!("launch_{name}") } else { format_ident!("{name}") }
        });
        let (size, shape) = match axes {
            Some(axes) => (quote!(#shape: [usize; #axes],), quote!(&#shape)),
            None if parameters.iter().any(Parameter::is_divided) => (quote!(), quote!(&[])),
            None => (quote!(#count: usize,), quote!(&[#count])),
        };
        let mut inputs = Vec::new();
        let mut given = Vec::new();
        for parameter in parameters {
            let name = &parameter.name;
            let (ty, value) = parameter.launched(root);
            inputs.extend(ty.map(|ty| quote!(#name: #ty)));
            given.push(value);
        }
        let safety = &self.signature.safety;
        let contract = matches!(safety, Safety::Unsafe(_))
            .then(|| quote!(#[doc = "\n# Safety\n\nThe kernel's own contract holds, for this launch and for every replay of it."]));
        quote! {
            /// Submits the kernel to a queue of the device that it was loaded on.
            #contract
            #[inline]
            pub #safety fn launch<'__a>(&self, #queue: &#root::Queue, #size #(#inputs),*) -> #root::Result<#root::Completion> {
                self.loaded.launch(#queue, #shape, &[#(#given),*])
            }
        }
    }
}
