//! The methods that the language has, and how the host reaches each.

/// How the host calls a method, so that it is sure to get the language's own.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Route {
    /// Through this trait of `lang`, on the value behind the receiver.
    Trait(&'static str),
    /// As the function of its name in `support`, on that value.
    Function,
    /// The same, for a function that is itself a helper.
    Helper,
    /// Through `Iterator`.
    Iterator,
    /// On the receiver as a slice.
    Slice,
    /// As it is written. It is a method of the language's own types, which come before any trait.
    Inherent,
    /// The same, and only within `unsafe`.
    Unsafe,
}

/// Each route, with its methods by the number of their arguments after the receiver.
const METHODS: [(Route, &[&str]); 10] = [
    (
        Route::Trait("Float"),
        &[
            "sqrt floor ceil trunc round round_ties_even fract recip exp exp2 exp_m1 ln ln_1p log2 log10 cbrt sin cos tan asin \
             acos atan sinh cosh tanh is_nan is_finite is_infinite is_sign_negative",
            "copysign powf hypot atan2",
            "mul_add",
        ],
    ),
    (
        Route::Trait("Integer"),
        &[
            "count_ones leading_zeros trailing_zeros",
            "mul_high saturating_add saturating_sub rotate_left rotate_right",
        ],
    ),
    (Route::Trait("Number"), &["cast to_bits"]),
    (Route::Trait("Value"), &["to_words"]),
    (
        Route::Function,
        &[
            "abs wrapping_neg conj norm_sqr to_f32 to_f64",
            "min max div_ceil rem_euclid abs_diff wrapping_add wrapping_sub wrapping_mul",
            "clamp broadcast",
        ],
    ),
    (Route::Helper, &["signum sin_cos", "pow powi is_multiple_of"]),
    (Route::Iterator, &["rev enumerate copied", "zip step_by"]),
    (Route::Slice, &["len is_empty iter iter_mut", "get_unchecked get_unchecked_mut"]),
    (
        Route::Inherent,
        &[
            "index count position shape shared load subgroup_size",
            "nth each sum prefix_sum store swap fetch_add fetch_sub fetch_min fetch_max fetch_and fetch_or fetch_xor pause",
            "reduce inclusive_scan compare_and_swap",
            "scan",
            "scan_runs",
        ],
    ),
    (Route::Unsafe, &["shared_uninit sync_subgroup", "ballot", "shuffle"]),
];

/// The functions of one argument that follow a type's name, as in `u32::from(x)`.
pub(super) const CONSTRUCTORS: [&str; 4] = ["from", "from_bits", "from_f32", "from_words"];

/// The route of a method with this many arguments after its receiver, if the language has it.
pub(super) fn route(name: &str, arguments: usize) -> Option<Route> {
    let has_it = |names: &[&str]| {
        names.get(arguments).is_some_and(|names| names.split_whitespace().any(|known| known == name))
    };
    METHODS.iter().find(|(_, names)| has_it(names)).map(|&(route, _)| route)
}

/// Whether a call of a function in an `impl` or a trait would be taken for the language's own.
pub(crate) fn is_reserved(signature: &syn::Signature) -> bool {
    let name = signature.ident.to_string();
    let inputs = signature.inputs.len();
    if signature.receiver().is_some() {
        route(&name, inputs - 1).is_some()
    } else {
        inputs == 1 && CONSTRUCTORS.contains(&name.as_str())
    }
}
