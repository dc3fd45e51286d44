//! The type and the name in one C declaration, such as `const float* __restrict__ x`.

use std::collections::HashMap;
use std::ffi::c_long;

use super::tokens::{Token, bracketed, is_identifier};
use crate::backend::Dialect;
use crate::kernel::type_code::Primitive;

/// The words that C's own numbers are spelled with.
const NUMBER_WORDS: [&str; 8] = ["signed", "unsigned", "char", "short", "int", "long", "float", "double"];

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct CType {
    /// The type itself or what it points to, if that is a number.
    pub(super) primitive: Option<Primitive>,
    pub(super) is_pointer: bool,
    /// Whether what it points to is `const`.
    pub(super) is_const: bool,
    /// Whether it has OpenCL's `__global` or `__constant`.
    pub(super) is_global: bool,
    /// Whether it has OpenCL's `__local`.
    pub(super) is_local: bool,
}

/// Reads declarations, with the typedefs that have been seen.
pub(super) struct Types<'t> {
    pub(super) dialect: Dialect,
    /// An entry is `None` if it is not even certain whether the type is a pointer.
    aliases: HashMap<&'t str, Option<CType>>,
}

impl<'t> Types<'t> {
    pub(super) fn new(dialect: Dialect) -> Self {
        Self { dialect, aliases: HashMap::new() }
    }

    /// Takes in what is between `typedef` or `using` and the semicolon.
    pub(super) fn add_alias(&mut self, tokens: &'t [Token<'_>]) {
        let declared = match tokens {
            [name, equals, target @ ..] if equals == "=" => {
                self.read(target).map(|(c_type, _)| (c_type, &**name))
            }
            _ => self.read(tokens),
        };
        let Some((new, name)) = declared else {
            // Any new word in it may be a name that it declares.
            for token in tokens {
                self.aliases.entry(token).or_insert(None);
            }
            return;
        };
        // Two branches that the compiler chooses between can each define the name.
        let alias = self.aliases.entry(name).or_insert(Some(new));
        if *alias != Some(new) {
            let either = CType { primitive: None, ..new };
            *alias = alias.map(|old| CType { primitive: None, ..old }).filter(|&old| old == either);
        }
    }

    /// The type, and the name or an empty string. The result is `None` for a form that is not understood.
    pub(super) fn read(&self, mut tokens: &'t [Token<'_>]) -> Option<(CType, &'t str)> {
        let is_opencl = self.dialect == Dialect::OpenCl;
        let mut c_type = CType::default();
        let mut number_words = Vec::new();
        let mut has_type = false;
        let mut is_comparable = true;
        let mut name = "";

        while let Some((token, mut rest)) = tokens.split_first() {
            match &**token {
                "const" => c_type.is_const |= !c_type.is_pointer,
                "volatile" | "restrict" | "__restrict" | "__restrict__" | "__grid_constant__"
                | "__private" => {}
                "private" if is_opencl => {}
                "__global" | "global" if is_opencl => c_type.is_global = true,
                "__constant" | "constant" if is_opencl => (c_type.is_global, c_type.is_const) = (true, true),
                "__local" | "local" if is_opencl => c_type.is_local = true,
                "struct" | "union" | "enum" | "class" => {}
                // An attribute can change a type, as `vector_size` does.
                "__attribute__" | "__align__" | "alignas" => {
                    is_comparable = false;
                    rest = bracketed(rest)?.1;
                }
                "{" => {
                    has_type = true;
                    rest = bracketed(tokens)?.1;
                }
                "*" | "[" => {
                    if c_type.is_pointer {
                        is_comparable = false;
                        c_type.is_const = false;
                    }
                    c_type.is_pointer = true;
                    if token == "[" {
                        rest = bracketed(tokens)?.1;
                    }
                }
                word if NUMBER_WORDS.contains(&word) => {
                    has_type = true;
                    number_words.push(word);
                }
                word if !is_identifier(word) || !name.is_empty() => return None,
                word if has_type => name = word,
                word => {
                    has_type = true;
                    c_type = self.named(word, c_type)?;
                }
            }
            tokens = rest;
        }
        if !number_words.is_empty() {
            c_type.primitive = self.spelled(&number_words);
        }
        c_type.primitive = c_type.primitive.filter(|_| is_comparable);
        has_type.then_some((c_type, name))
    }

    /// The type called `word`, with the qualifiers that came before it.
    fn named(&self, word: &str, qualifiers: CType) -> Option<CType> {
        if let Some(&alias) = self.aliases.get(word) {
            let alias = alias?;
            return Some(CType {
                is_const: alias.is_const || (qualifiers.is_const && !alias.is_pointer),
                is_global: alias.is_global || qualifiers.is_global,
                is_local: alias.is_local || qualifiers.is_local,
                ..alias
            });
        }
        let primitive = match word {
            "uchar" => Some(Primitive::U8),
            "ushort" => Some(Primitive::U16),
            "uint" => Some(Primitive::U32),
            "ulong" | "size_t" => Some(Primitive::U64),
            _ => None,
        };
        Some(CType { primitive, ..qualifiers })
    }

    /// The number that words such as `unsigned short int` spell.
    fn spelled(&self, words: &[&str]) -> Option<Primitive> {
        use Primitive::{F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};
        let is_opencl = self.dialect == Dialect::OpenCl;
        let has = |word| words.contains(&word);
        let (signed, unsigned) = match words.iter().filter(|&&word| word == "long").count() {
            0 if has("float") => return Some(F32),
            0 if has("double") => return Some(F64),
            // CUDA takes the sign of a plain `char`, and the size of a `long`, from the host.
            0 if words == ["char"] && !is_opencl => return None,
            0 if has("char") => (I8, U8),
            0 if has("short") => (I16, U16),
            0 => (I32, U32),
            _ if has("double") => return None,
            1 if !is_opencl && size_of::<c_long>() == 4 => (I32, U32),
            1 => (I64, U64),
            // OpenCL's `long long` has 128 bits.
            _ if is_opencl => return None,
            _ => (I64, U64),
        };
        Some(if has("unsigned") { unsigned } else { signed })
    }
}
