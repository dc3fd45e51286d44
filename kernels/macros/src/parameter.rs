//! The parameters of a kernel: what each one is, and the code that passes it.

use proc_macro2::{Ident, TokenStream as Tokens};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Attribute, Error, Expr, GenericArgument, Pat, PatType, PathArguments, Result, Type};

use crate::function::{last_segment, ungrouped};

pub(crate) enum Role {
    Value,
    Constant,
    Slice,
    Single,
    Each,
    Chunk(Expr),
    Rows(Ident),
}

pub(crate) struct Parameter {
    pub(crate) name: Ident,
    pub(crate) role: Role,
    /// The type of its value, or of its buffer's elements.
    pub(crate) ty: Type,
    /// That type, within `Atomic` or `Relaxed` if the body sees it so.
    cell: Type,
    sharing: Ident,
    is_mutable: bool,
    is_streamed: bool,
}

/// The first generic argument of the last segment of a type's path.
pub(crate) fn first_argument(ty: &Type) -> Option<&GenericArgument> {
    let PathArguments::AngleBracketed(arguments) = &last_segment(ty)?.arguments else { return None };
    arguments.args.first()
}

fn mentions(tokens: Tokens, name: &Ident) -> bool {
    tokens.into_iter().any(|token| matches!(token, proc_macro2::TokenTree::Ident(own) if own == *name))
}

fn role_of(attribute: &Attribute) -> Result<Option<Role>> {
    let name = attribute.path().get_ident().map(Ident::to_string).unwrap_or_default();
    Ok(Some(match name.as_str() {
        "each" => attribute.meta.require_path_only().map(|_| Role::Each)?,
        "constant" => attribute.meta.require_path_only().map(|_| Role::Constant)?,
        "chunk" => Role::Chunk(attribute.parse_args()?),
        "rows" => Role::Rows(attribute.parse_args()?),
        _ => return Ok(None),
    }))
}

impl Parameter {
    /// Reads a parameter, and takes the language's attributes off it.
    pub(crate) fn parse(input: &mut PatType) -> Result<Self> {
        let Pat::Ident(pattern) = &*input.pat else {
            return Err(Error::new_spanned(&input.pat, "a kernel's parameter needs a plain name"));
        };
        let mut marked = None;
        let mut is_streamed = false;
        for attribute in std::mem::take(&mut input.attrs) {
            match role_of(&attribute)? {
                Some(_) if marked.is_some() => {
                    return Err(Error::new_spanned(attribute, "a parameter has one role"));
                }
                Some(role) => marked = Some(role),
                None if attribute.path().is_ident("streamed") => {
                    attribute.meta.require_path_only()?;
                    is_streamed = true;
                }
                None => input.attrs.push(attribute),
            }
        }
        let (target, is_reference, is_mutable) = match ungrouped(&input.ty) {
            Type::Reference(reference) => (ungrouped(&reference.elem), true, reference.mutability.is_some()),
            value => (value, false, false),
        };
        let (cell, is_slice) =
            if let Type::Slice(slice) = target { (&*slice.elem, true) } else { (target, false) };
        let wrapper = last_segment(cell)
            .map(|segment| &segment.ident)
            .filter(|name| *name == "Atomic" || *name == "Relaxed");
        let ty = match (wrapper, first_argument(cell)) {
            (Some(_), Some(GenericArgument::Type(inner))) if is_reference => inner,
            _ => cell,
        };

        let refuse = |message| Err(Error::new_spanned(&input.ty, message));
        let role = match (marked, is_reference, is_slice) {
            _ if last_segment(target).is_some_and(|last| last.ident == "Vec")
                && first_argument(target).is_some() =>
            {
                return refuse("a kernel takes a buffer as a slice: write `&[T]`");
            }
            _ if is_mutable && wrapper.is_some() => {
                return refuse("atomic and relaxed elements are shared: use `&`");
            }
            _ if is_streamed && (is_mutable || !is_reference || wrapper.is_some()) => {
                return refuse("`#[streamed]` is for a buffer that the kernel only reads");
            }
            (None, false, _) => Role::Value,
            (None, true, _) if is_mutable => {
                return refuse(
                    "all items would write this: give each its own part with `#[each]`, `#[chunk(len)]` or `#[rows(offsets)]`, \
                     or share it as `&[Atomic<T>]` or `&[Relaxed<T>]`",
                );
            }
            (None, true, true) => Role::Slice,
            (None, true, false) => Role::Single,
            (Some(Role::Constant), true, _) => return refuse("a `#[constant]` is a value, not a reference"),
            (Some(Role::Each), false, _) | (Some(Role::Each), _, true) => {
                return refuse("`#[each]` gives `&T` or `&mut T`");
            }
            (Some(Role::Chunk(_) | Role::Rows(_)), _, false) => {
                return refuse("this attribute gives `&[T]` or `&mut [T]`");
            }
            (Some(role), ..) => role,
        };
        let sharing = wrapper.cloned().unwrap_or_else(|| Ident::new("Plain", input.span()));
        Ok(Self {
            name: pattern.ident.clone(),
            role,
            ty: ty.clone(),
            cell: cell.clone(),
            sharing,
            is_mutable,
            is_streamed,
        })
    }

    /// Whether each item or group gets its own part, so that its length tells how many there are.
    pub(crate) fn is_divided(&self) -> bool {
        matches!(self.role, Role::Each | Role::Chunk(_) | Role::Rows(_))
    }

    /// Whether its attribute names the parameter `other`.
    pub(crate) fn is_divided_by(&self, other: &Ident) -> bool {
        match &self.role {
            Role::Chunk(Expr::Path(path)) => path.path.is_ident(other),
            Role::Rows(offsets) => offsets == other,
            _ => false,
        }
    }

    /// The position of the parameter that holds its chunks' length, if that is not a constant.
    fn len_parameter(&self, all: &[Self]) -> Option<usize> {
        let Role::Chunk(Expr::Path(path)) = &self.role else { return None };
        all.iter().position(|other| path.path.is_ident(&other.name))
    }

    fn rows_site(&self, offsets: &Ident) -> String {
        format!("the offsets `{offsets}` decrease, or pass the end of `{}`", self.name)
    }

    /// Its `Input`. A constant's value is in scope under its name.
    pub(crate) fn input(&self, support: &Tokens, all: &[Self]) -> Result<Tokens> {
        let Self { name, ty, sharing, is_mutable, is_streamed, .. } = self;
        let role = match (&self.role, self.len_parameter(all)) {
            (Role::Value, _) => quote!(Value),
            (Role::Constant, _) => quote!(Constant(#support::bytes_of(&#name))),
            (Role::Slice, _) => quote!(Slice),
            (Role::Single, _) => quote!(Single),
            (Role::Each, _) => quote!(Each),
            (Role::Chunk(_), Some(position)) => quote!(Chunk(#support::ChunkLen::Parameter(#position))),
            (Role::Chunk(len), None)
                if all.iter().any(|other| mentions(len.to_token_stream(), &other.name)) =>
            {
                return Err(Error::new_spanned(
                    len,
                    "a chunk's length is a constant or one parameter: pass this as a `usize`",
                ));
            }
            (Role::Chunk(len), None) => quote!(Chunk(#support::ChunkLen::Fixed(const { #len }))),
            (Role::Rows(offsets), _) => {
                let is_offsets = |other: &Self| other.name == *offsets && matches!(other.role, Role::Slice);
                let Some(position) = all.iter().position(is_offsets) else {
                    return Err(Error::new(
                        offsets.span(),
                        "the offsets must be another parameter, a slice of integers",
                    ));
                };
                let site = self.rows_site(offsets);
                quote!(Rows(#position, #site))
            }
        };
        let ty = match self.role {
            Role::Value | Role::Constant => quote_spanned!(ty.span()=> #support::value_type::<#ty>),
            _ => quote_spanned!(ty.span()=> #support::element_type::<#ty>),
        };
        let name = name.to_string();
        Ok(quote! {
            #support::Declared { name: #name, ty: #ty, role: #support::Role::#role, sharing: #support::Sharing::#sharing, is_mutable: #is_mutable, is_streamed: #is_streamed }
        })
    }

    /// Its type in `launch`, and the `Given` that it becomes.
    pub(crate) fn launched(&self, root: &Tokens) -> (Option<Tokens>, Tokens) {
        let Self { name, ty, .. } = self;
        let given = quote!(#root::lang::support::Given);
        match self.role {
            Role::Constant => (None, quote!(#given::CONSTANT)),
            Role::Value => (Some(ty.to_token_stream()), quote!(#given::value(&#name))),
            _ if self.is_mutable || self.sharing != "Plain" => (
                Some(quote!(impl ::core::convert::Into<#root::Output<'__a, #ty>>)),
                quote!(#given::output(#name.into())),
            ),
            _ => (
                Some(quote!(impl ::core::convert::Into<#root::View<'__a, #ty>>)),
                quote!(#given::input(#name.into())),
            ),
        }
    }

    /// The statement that takes it from the host's `__arguments`.
    pub(crate) fn take(&self) -> Tokens {
        let Self { name, cell, .. } = self;
        let has_len = !matches!(self.role, Role::Single | Role::Each);
        let call = match self.role {
            Role::Value | Role::Constant => quote!(value::<#cell>()),
            _ if self.is_mutable => quote!(write::<#cell>(#has_len)),
            _ => quote!(read::<#cell>(#has_len)),
        };
        let element = matches!(self.role, Role::Single).then(|| quote!(let #name = &#name[0];));
        quote!(let #name = __arguments.#call; #element)
    }

    /// What divides it among the items on the host.
    pub(crate) fn divider(&self, support: &Tokens, all: &[Self]) -> Option<Tokens> {
        let name = &self.name;
        match (&self.role, self.len_parameter(all)) {
            (Role::Each, _) => Some(quote!(#support::each(#name))),
            (Role::Chunk(len), Some(_)) => Some(quote!(#support::chunks(#name, #len))),
            (Role::Chunk(len), None) => Some(quote!(#support::chunks(#name, const { #len }))),
            (Role::Rows(offsets), _) => {
                let site = self.rows_site(offsets);
                Some(quote!(#support::rows(#name, #offsets, #site)))
            }
            _ => None,
        }
    }
}
