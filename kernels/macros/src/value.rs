//! `#[derive(Value)]`.

use proc_macro2::TokenStream as Tokens;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Error, Result, parse_quote};

use crate::body::member_name;

pub(crate) fn expand(mut root: Tokens, item: Tokens) -> Result<Tokens> {
    let mut input: DeriveInput = syn::parse2(item)?;
    for attribute in input.attrs.iter().filter(|attribute| attribute.path().is_ident("value")) {
        attribute.parse_nested_meta(|option| {
            if !option.path.is_ident("crate") {
                return Err(option.error("the only option is `crate = path`"));
            }
            let path: syn::Path = option.value()?.parse()?;
            root = quote!(#path);
            Ok(())
        })?;
    }
    let Data::Struct(data) = &input.data else {
        return Err(Error::new(input.ident.span(), "kernels can use structs, but not enums or unions"));
    };
    let value = quote!(#root::lang::Value);
    let support = quote!(#root::lang::support);
    for parameter in input.generics.type_params_mut() {
        parameter.bounds.push(parse_quote!(#value));
    }
    let members: Vec<_> = data.fields.members().collect();
    let names = members.iter().map(member_name);
    let fields: Vec<_> = data
        .fields
        .iter()
        .map(|field| &field.ty)
        .map(|ty| quote_spanned!(ty.span()=> <#ty as #value>))
        .collect();
    let ident = &input.ident;
    let name = input.ident.to_string();
    let (generics, arguments, bounds) = input.generics.split_for_impl();
    Ok(quote! {
        // A device would read the struct's own fields where the host follows `Deref`.
        const _: () = {
            #[allow(dead_code)]
            trait KernelValuesCannotImplementDeref {}
            impl<T: ::core::ops::Deref> KernelValuesCannotImplementDeref for T {}
            impl #generics KernelValuesCannotImplementDeref for #ident #arguments #bounds {}
        };

        #[automatically_derived]
        impl #generics #value for #ident #arguments #bounds {
            const ALIGN: usize = #support::greatest(&[::core::mem::align_of::<Self>() #(, #fields::ALIGN)*]);

            fn ty() -> #root::ir::Type {
                #root::ir::Type::structure(#name, <Self as #value>::ALIGN, ::std::vec![#((#names, #fields::ty())),*])
            }

            #[inline]
            fn write(&self, writer: &mut #support::Writer) {
                #(writer.put(&self.#members);)*
            }

            #[inline]
            fn read(reader: &mut #support::Reader<'_>) -> Self {
                Self { #(#members: reader.take()),* }
            }
        }
    })
}
