//! Turns users' names and text into C that means nothing else.

use std::collections::HashSet;
use std::fmt::Write;
use std::sync::LazyLock;

use crate::Struct;

/// Keywords and predefined names of either language, and the functions that generated code calls.
const RESERVED: &str = "\
    alignas alignof and and_eq asm assert auto bitand bitor bool break case catch char class compl complex concept const \
    const_cast constant consteval constexpr constinit continue decltype default delete do double dynamic_cast else enum \
    errno explicit export extern false float for friend generic global goto half if imaginary inline int kernel kernel_exec \
    linux local long mutable namespace new noexcept not not_eq nullptr offsetof operator or or_eq pipe printf private \
    protected public quad read_only read_write register reinterpret_cast requires restrict return short signed sizeof static \
    static_assert static_cast stderr stdin stdout struct switch template this thread_local throw true try typedef typeid \
    typename typeof uchar uint ulong uniform union unix unsigned ushort using vec_step virtual void volatile while \
    write_only xor xor_eq longlong ulonglong dim3 blockDim blockIdx gridDim threadIdx warpSize barrier bf16 \
    abs acos acosh asin asinh atan atan2 atanh cbrt ceil clz copysign cos cosh exp exp2 expm1 fabs floor fma fmax fmin fmod \
    hypot log log10 log1p log2 max min mul_hi popcount pow rint round sin sinh sqrt tan tanh trunc vload_half vstore_half_rte";

/// The beginnings of families of such names.
const RESERVED_PREFIXES: &[&str] = &["as_", "atom", "cl_", "cuda", "get_", "va_"];

fn is_reserved(name: &str) -> bool {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    let last_word = stem.rsplit('_').next().unwrap_or_default();
    static WORDS: LazyLock<HashSet<&str>> = LazyLock::new(|| RESERVED.split_whitespace().collect());
    // `u32` is a type, and `div_u32` a generated function. `float4` is a type too, and a name in capitals may be a macro.
    (stem != name
        && matches!(last_word, "i" | "u" | "f" | "bf")
        && name.len() - stem.len() <= 2
        && is_width(name, stem))
        || WORDS.contains(name)
        || WORDS.contains(stem)
        || !name.contains(|c: char| c.is_ascii_lowercase())
        || name.ends_with("_t")
        || RESERVED_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

fn is_width(name: &str, stem: &str) -> bool {
    matches!(&name[stem.len()..], "8" | "16" | "32" | "64")
}

/// `name` with only the characters of an identifier, and with no underscore or digit first.
pub(super) fn identifier(name: &str) -> String {
    let mut identifier = String::new();
    for c in name.trim_start_matches("r#").chars() {
        if c.is_ascii_alphanumeric() {
            identifier.push(c);
        } else if !c.is_ascii() {
            _ = write!(identifier, "u{:04x}", u32::from(c));
        } else if !identifier.is_empty() && !identifier.ends_with('_') {
            identifier.push('_');
        }
    }
    if !identifier.starts_with(|c: char| c.is_ascii_alphabetic()) {
        identifier.insert(0, 'v');
    }
    identifier
}

/// `text` for the rest of a `//` line. A backslash at its end, or the trigraph for one, would take in the next line.
pub(super) fn comment(text: &str) -> String {
    let plain = |c: char| if c == '\\' || c.is_control() || !c.is_ascii() { ' ' } else { c };
    // The OpenCL backend refuses a source with that macro's name anywhere in it.
    text.chars().map(plain).collect::<String>().replace("?/", "? /").replace("__VA_ARGS__", "VA_ARGS")
}

/// The C names of a struct's fields.
pub(super) fn fields(structure: &Struct) -> Vec<String> {
    let mut names = Names::default();
    structure.fields.iter().map(|(name, _)| names.take(name)).collect()
}

/// The names that are in use.
#[derive(Default)]
pub(super) struct Names {
    taken: HashSet<String>,
    /// The names that end with their blocks, in order of declaration.
    scoped: Vec<String>,
    /// Every name that has been given out, in any block.
    ever: HashSet<String>,
}

impl Names {
    fn unused(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
        let name = identifier(name);
        let first = if is_reserved(&name) { format!("{name}_") } else { name.clone() };
        let numbered = (2..).map(|number| format!("{}_{number}", name.trim_end_matches('_')));
        [first]
            .into_iter()
            .chain(numbered)
            .find(|candidate| !is_taken(candidate))
            .expect("the numbers never end")
    }

    /// A name for the rest of the current block.
    pub(super) fn take(&mut self, name: &str) -> String {
        let name = Self::unused(name, |candidate| self.taken.contains(candidate));
        self.reserve(name.clone());
        self.scoped.push(name.clone());
        name
    }

    /// A name for the whole source.
    pub(super) fn take_for_good(&mut self, name: &str) -> String {
        let name = Self::unused(name, |candidate| self.ever.contains(candidate));
        self.reserve(name.clone());
        name
    }

    /// A name for the whole source, along with those that the prelude's `IN` and `OUT` derive from it.
    pub(super) fn take_for_buffer(&mut self, name: &str) -> String {
        let family = |name: &str| ["", "_base", "_offset"].map(|suffix| format!("{name}{suffix}"));
        let name =
            Self::unused(name, |candidate| family(candidate).iter().any(|one| self.ever.contains(one)));
        family(&name).into_iter().for_each(|one| self.reserve(one));
        name
    }

    fn reserve(&mut self, name: String) {
        self.ever.insert(name.clone());
        self.taken.insert(name);
    }

    /// Marks the start of a block, for [`leave`](Self::leave).
    pub(super) fn enter(&self) -> usize {
        self.scoped.len()
    }

    pub(super) fn leave(&mut self, start: usize) {
        for name in self.scoped.drain(start..) {
            self.taken.remove(&name);
        }
    }
}
