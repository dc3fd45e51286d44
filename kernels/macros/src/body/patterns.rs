//! Translates patterns. Their Rust stays as the user wrote it.

use proc_macro2::TokenStream as Tokens;
use quote::{ToTokens, quote};
use syn::spanned::Spanned;
use syn::{Pat, RangeLimits, Result};

use super::{Translator, member_name, unsupported};

/// What a `match` arm's pattern comes to.
#[derive(Default)]
pub(super) struct ArmPattern {
    /// A pair of `Limit`s for each alternative.
    pub(super) ranges: Vec<Tokens>,
    pub(super) binding: Option<Tokens>,
    /// The Rust for each limit, which must have the subject's type.
    pub(super) limits: Vec<Tokens>,
}

fn is_constant(name: &syn::PatIdent) -> bool {
    name.ident.to_string().starts_with(char::is_uppercase)
}

/// An arm's pattern, in a form that rustc refuses if what the macro takes for a new name is a constant in lower case.
pub(super) fn only_binding(pattern: &Pat) -> Tokens {
    match pattern {
        Pat::Ident(name) if !is_constant(name) && name.subpat.is_none() => quote!(#name @ _),
        Pat::Paren(inner) => only_binding(&inner.pat),
        Pat::Or(alternatives) => {
            let cases = alternatives.cases.iter().map(only_binding);
            quote!((#(#cases)|*))
        }
        _ => quote!(#pattern),
    }
}

impl Translator {
    /// Declares the names of a pattern that always matches, and returns its `Pattern`.
    pub(super) fn pattern(&mut self, pattern: &Pat) -> Result<Tokens> {
        let numbered = |members: &syn::punctuated::Punctuated<Pat, _>| {
            members
                .iter()
                .enumerate()
                .map(|(at, member)| (at.to_string(), member.clone()))
                .collect::<Vec<_>>()
        };
        let members = match pattern {
            Pat::Wild(_) => return Ok(quote!(__Pattern::Wildcard)),
            Pat::Ident(name) if name.by_ref.is_none() && name.subpat.is_none() => {
                return Ok(self.declare(&name.ident, name.mutability.is_some()));
            }
            Pat::Paren(inner) => return self.pattern(&inner.pat),
            Pat::Type(typed) => return self.pattern(&typed.pat),
            Pat::Reference(reference) => {
                return self.pattern(&reference.pat).map(|inner| quote!(__Pattern::Reference(&#inner)));
            }
            Pat::Tuple(tuple) => numbered(&tuple.elems),
            Pat::TupleStruct(tuple) => numbered(&tuple.elems),
            Pat::Slice(array) => numbered(&array.elems),
            Pat::Struct(fields) => {
                fields.fields.iter().map(|field| (member_name(&field.member), (*field.pat).clone())).collect()
            }
            _ => {
                return unsupported(
                    pattern,
                    "such pattern: use a name, `_`, `&`, a tuple, an array or a struct",
                );
            }
        };
        let members =
            members.iter().map(|(name, member)| self.pattern(member).map(|member| quote!((#name, #member))));
        let members = members.collect::<Result<Vec<_>>>()?;
        Ok(quote!(__Pattern::Members(&[#(#members),*])))
    }

    /// The same for a pattern whose names may be references.
    pub(super) fn pattern_of_references(&mut self, pattern: &Pat) -> Result<Tokens> {
        let outer = self.locals.len();
        let pattern = self.pattern(pattern)?;
        for local in &mut self.locals[outer..] {
            local.may_be_reference = true;
        }
        Ok(pattern)
    }

    pub(super) fn arm_pattern(&mut self, pattern: &Pat, arm: &mut ArmPattern) -> Result<()> {
        let range = match pattern {
            Pat::Wild(_) => quote!((__Limit::Open, __Limit::Open)),
            Pat::Paren(inner) => return self.arm_pattern(&inner.pat, arm),
            Pat::Or(alternatives) => {
                return alternatives.cases.iter().try_for_each(|case| self.arm_pattern(case, arm));
            }
            Pat::Ident(name) if !is_constant(name) && name.by_ref.is_none() && arm.binding.is_none() => {
                arm.binding = Some(self.declare(&name.ident, name.mutability.is_some()));
                return name.subpat.as_ref().map_or(Ok(()), |(_, inner)| self.arm_pattern(inner, arm));
            }
            Pat::Ident(name) if !is_constant(name) => {
                return unsupported(pattern, "such binding in a `match`");
            }
            Pat::Ident(_) | Pat::Lit(_) | Pat::Path(_) => {
                let value = self.limit(pattern, arm);
                quote!((__Limit::Included(#value), __Limit::Included(#value)))
            }
            Pat::Range(range) => {
                let [start, end] =
                    [&range.start, &range.end].map(|end| end.as_ref().map(|end| self.limit(end, arm)));
                let start = start.map_or(quote!(Open), |start| quote!(Included(#start)));
                let end = end.map_or(quote!(Open), |end| match range.limits {
                    RangeLimits::Closed(_) => quote!(Included(#end)),
                    RangeLimits::HalfOpen(_) => quote!(Excluded(#end)),
                });
                quote!((__Limit::#start, __Limit::#end))
            }
            _ => return unsupported(pattern, "such pattern: a `match` is on an integer or a `bool`"),
        };
        arm.ranges.push(range);
        Ok(())
    }

    fn limit(&mut self, value: &dyn ToTokens, arm: &mut ArmPattern) -> Tokens {
        let constant = self.constant(value.span(), value);
        arm.limits.push(constant.rust);
        constant.node
    }
}
