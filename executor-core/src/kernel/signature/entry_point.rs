//! Finds a kernel's entry point among preprocessed tokens, and reads its parameter list.

use super::Signature;
use super::declaration::Types;
use super::parameter::{Parameter, Role};
use super::tokens::{Token, bracketed, find_outside_brackets, split_at_commas};
use crate::backend::Dialect;

/// If the compiler has a choice of several definitions of `name`, they must all agree.
pub(super) fn find(name: &str, mut tokens: &[Token<'_>], dialect: Dialect) -> Option<Signature> {
    let mut types = Types::new(dialect);
    let mut found: Option<Signature> = None;
    let mut depth = 0usize;
    // Whether the current declaration has what `KERNEL` expands to.
    let mut is_kernel = false;

    while let Some((token, rest)) = tokens.split_first() {
        tokens = rest;
        match &**token {
            "__global__" | "__kernel" | "kernel" if token != name => is_kernel = true,
            ";" => is_kernel = false,
            "{" => (depth, is_kernel) = (depth + 1, false),
            "}" => depth = depth.saturating_sub(1),
            "typedef" | "using" if depth == 0 => {
                let end = find_outside_brackets(rest, ";")?;
                types.add_alias(&rest[..end]);
                tokens = &rest[end..];
            }
            word if word == name && is_kernel => {
                let (list, after) = bracketed(rest)?;
                tokens = after;
                if after.first().is_some_and(|next| next == ";") {
                    continue;
                }
                let signature = Signature { parameters: parameters(list, &types)? };
                if found.is_some_and(|earlier| !earlier.agrees_with(&signature)) {
                    return None;
                }
                found = Some(signature);
            }
            _ => {}
        }
    }
    found
}

fn parameters<'t>(list: &'t [Token<'_>], types: &Types<'t>) -> Option<Vec<Parameter>> {
    let mut parameters = Vec::new();
    if list.is_empty() || list == ["void"] {
        return Some(parameters);
    }
    let mut items = split_at_commas(list).into_iter();
    while let Some(item) = items.next() {
        match item {
            [word, rest @ ..] if word == "IN" => parameters.push(buffer(Role::Input, rest, types)?),
            [word, rest @ ..] if word == "OUT" => parameters.push(buffer(Role::Output, rest, types)?),
            _ => {
                let (c_type, name) = types.read(item)?;
                if c_type.is_local {
                    // This is `DYNAMIC_SHARED`, which comes last and has no argument.
                    return items.next().is_none().then_some(parameters);
                }
                if c_type.is_pointer && types.dialect == Dialect::OpenCl {
                    // One argument fills both the pointer and the offset that must follow it.
                    let (offset, _) = types.read(items.next()?)?;
                    if !c_type.is_global || offset.is_pointer || offset.primitive?.size() != 8 {
                        return None;
                    }
                }
                let role = match (c_type.is_pointer, c_type.is_const) {
                    (false, _) => Role::Value,
                    (true, true) => Role::Input,
                    (true, false) => Role::Pointer,
                };
                let name = if name.is_empty() { "_" } else { name };
                parameters.push(Parameter { name: name.into(), role, primitive: c_type.primitive });
            }
        }
    }
    Some(parameters)
}

/// Reads the `(type, name)` that follows `IN` or `OUT`.
fn buffer<'t>(role: Role, tokens: &'t [Token<'_>], types: &Types<'t>) -> Option<Parameter> {
    let (arguments, []) = bracketed(tokens)? else { return None };
    let [element, [name]] = split_at_commas(arguments)[..] else { return None };
    let primitive = match types.read(element) {
        Some((c_type, "")) if !c_type.is_pointer => c_type.primitive,
        _ => None,
    };
    Some(Parameter { name: name.to_string(), role, primitive })
}
