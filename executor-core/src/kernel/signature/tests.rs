//! Sources with the parameters that they should give, and texts that should give none.

use super::*;

const DIALECTS: [Dialect; 3] = [Dialect::Host, Dialect::Cuda, Dialect::OpenCl];

/// The parameters of the kernel `k`, as in `in f32 x, ? shape`, where `?` is a type that cannot be compared.
fn read(dialect: Dialect, text: &str) -> Option<String> {
    Signature::read("k", text, &Capabilities::new(dialect)).map(|signature| describe(&signature))
}

fn describe(signature: &Signature) -> String {
    let describe_one = |parameter: &Parameter| {
        let role = match parameter.role {
            Role::Value => "",
            Role::Input => "in ",
            Role::Output => "out ",
            Role::Pointer => "pointer ",
        };
        format!("{role}{} {}", parameter.primitive.map_or("?", |primitive| primitive.name()), parameter.name)
    };
    signature.parameters.iter().map(describe_one).collect::<Vec<_>>().join(", ")
}

/// Portable sources, each with its parameters.
const PORTABLE: &[(&str, &str)] = &[
    ("KERNEL void k() {}", ""),
    ("KERNEL void k(void) {}", ""),
    ("KERNEL void k(IN(f32, x), OUT(i8, y), const u64 n DYNAMIC_SHARED) {}", "in f32 x, out i8 y, u64 n"),
    (
        "// KERNEL void k(u8 a) {}\nKERNEL void k(/* u8 b,\n */ f64 c, // é, )\r\n i16 d) { \"/*\"; }",
        "f64 c, i16 d",
    ),
    (
        "KERNEL void k(u32); KERNEL void kk(u8 a) {} FUNCTION void f(u32 k) {} KERNEL void k(u32 k) {}",
        "u32 k",
    ),
    ("#define NAME k\n#define real f64\nKERNEL void NAME(IN(real, x), real a) {}", "in f64 x, f64 a"),
    ("#define MORE , IN(u8, x), \\\r\n u16 n\nKERNEL void k(i32 a MORE) {}", "i32 a, in u8 x, u16 n"),
    (
        "#define JOIN(a, b) a##b\n#define UINT(bits) JOIN(u, bits)\n#define BITS 16\n#define TWO(t, x) t x##0, t x##1\n\
         #define PAIR TWO\nKERNEL void k(PAIR(UINT(BITS),\n x), JOIN(, f32) y) {}",
        "u16 x0, u16 x1, f32 y",
    ),
    (
        "#define T u8\n#undef T\n#define T i64\n#define a a\nKERNEL void k(T a) {}\n#undef T\n#define T u8",
        "i64 a",
    ),
    (
        "#define N 3\nKERNEL void k(\n#if N * 2 == 0x6 && !defined(M) && (N > 5 ? 0 : 1)\nu8 a\n#if 0\n, u8 b\n#endif\n\
         #elif 1\nu8 c\n#else\nu8 d\n#endif\n#ifndef N\n, u8 e\n#elif M || -1 < 010\n, u8 f\n#endif\n) {}",
        "u8 a, u8 f",
    ),
    (
        "typedef f32 real; typedef real Item; typedef struct __attribute__((aligned(8))) { u32 a, b; } Pair;\n\
         FUNCTION void f() { typedef u8 Item; }\nKERNEL void k(IN(Item, x), OUT(Pair, y), Pair p, float4 v) {}",
        "in f32 x, out ? y, ? p, ? v",
    ),
    (
        "#ifdef WAKELINE_CUDA\n#define BOUNDED __launch_bounds__(64, 2)\n#else\n#define BOUNDED\n#endif\n\
         KERNEL void BOUNDED k(unsigned n, unsigned short int m, double x) {}",
        "u32 n, u16 m, f64 x",
    ),
    (
        "#if __X__ > 1\ntypedef f32 T;\n#else\ntypedef f64 T;\n#endif\nKERNEL void k(IN(T, x), T a) {}",
        "in ? x, ? a",
    ),
    ("#ifdef __X__\nKERNEL void k(u8 a) {\n#else\nKERNEL void k(u8 a) {\n#endif\n}", "u8 a"),
    ("KERNEL void k(u8 a\n#if defined(__X__) && 0\n, u8 b\n#endif\n) {}", "u8 a"),
];

#[test]
fn a_portable_source_has_the_same_parameters_in_every_dialect() {
    for (text, expected) in PORTABLE {
        for dialect in DIALECTS {
            assert_eq!(read(dialect, text).as_deref(), Some(*expected), "{dialect:?}: {text}");
        }
    }
}

#[test]
fn plain_cuda_parameters_are_understood() {
    let text = r#"
        #define ALL(first, ...) first, __VA_ARGS__
        struct Task { int a; };
        using Row = const unsigned long long*;
        extern "C" __global__ void k(const float* __restrict__ x, float* const y, ALL(int n, size_t len, Row row),
                                     const __grid_constant__ Task task, void* any, short z[], float** table, u8) {}"#;
    let expected = "in f32 x, pointer f32 y, i32 n, u64 len, in u64 row, ? task, pointer ? any, pointer i16 z, \
                    pointer ? table, u8 _";

    assert_eq!(read(Dialect::Cuda, text).unwrap(), expected);
    assert_eq!(read(Dialect::Host, text).unwrap(), expected);
}

#[test]
fn a_plain_opencl_pointer_and_its_offset_are_one_parameter() {
    let text = "__kernel void k(__global const float* x, ulong at, global uint* y, ulong to, long n, local int* s) {}";

    assert_eq!(read(Dialect::OpenCl, text).unwrap(), "in f32 x, pointer u32 y, i64 n");
}

#[test]
fn a_variants_plain_pointer_is_written_if_the_portable_source_says_so() {
    let device = Capabilities::new(Dialect::Cuda);
    let portable = Signature::read("k", "KERNEL void k(IN(f32, x), OUT(f32, y)) {}", &device).unwrap();
    let variant = Signature::read("k", "KERNEL void k(float* x, float* y) {}", &device).unwrap();

    assert_eq!(describe(&variant.with_roles_of(&portable)), "pointer f32 x, out f32 y");
}

#[test]
fn a_source_can_choose_its_types_by_the_devices_support_for_f64() {
    let text = "#ifdef cl_khr_fp64\n#define T f64\n#else\n#define T f32\n#endif\nKERNEL void k(T a) {}";
    for (fp64, expected) in [(true, "f64 a"), (false, "f32 a")] {
        let device = Capabilities { fp64, ..Capabilities::new(Dialect::OpenCl) };
        assert_eq!(describe(&Signature::read("k", text, &device).unwrap()), expected);
    }
    assert_eq!(read(Dialect::Host, text), None, "the dialects disagree");
}

#[test]
fn parameters_that_are_uncertain_give_no_signature() {
    for text in [
        "",
        "KERNEL void other(u32 n) {}",
        "KERNEL void k(u32 n",
        "#include \"types.h\"\nKERNEL void k(T n) {}",
        "KERNEL void k(u32 n\n#if __CUDA_ARCH__ >= 800\n, u32 m\n#endif\n) {}",
        "#ifdef __X__\n#define MORE , u32 m\n#else\n#define MORE\n#endif\nKERNEL void k(u32 n MORE) {}",
        "#ifdef __X__\nKERNEL void k(u8 a) {}\n#else\nKERNEL void k(u16 a) {}\n#endif",
        "typedef float A, *B; KERNEL void k(B b) {}",
        "KERNEL void k(Pair<int, float> pair) {}",
    ] {
        for dialect in DIALECTS {
            assert_eq!(read(dialect, text), None, "{dialect:?}: {text}");
        }
    }
}

#[test]
fn texts_that_grow_or_nest_without_bound_are_given_up() {
    let doubling: String = (0..60).map(|n| format!("#define M{} M{n} M{n}\n", n + 1)).collect();
    let chain: String = (0..5000).map(|n| format!("#define M{} M{n}\n", n + 1)).collect();
    let nested = |open: &str| format!("{}x{}", open.repeat(5000), ")".repeat(5000));
    for start in [
        format!("{doubling}M60"),
        format!("{chain}M5000"),
        format!("#define F(x) x x\n{}", nested("F(")),
        format!("#define T u8\n#if {}\n#undef T\n#endif", nested("(")),
        format!("#define T u8\n#if {}1\n#undef T\n#endif", "!1?1:".repeat(5000)),
    ] {
        assert_eq!(read(Dialect::Cuda, &format!("{start}\nKERNEL void k(T a) {{}}")), None);
    }
}

#[test]
fn no_mutation_of_a_source_panics_or_hangs() {
    let pieces: Vec<_> =
        "(|)|{|}|[|,|;|*|#|##|\\|\n|\"|'|/*|//|...|é|\0|k|IN|OUT|KERNEL |typedef |using |defined|\
                          \n#if |\n#else\n|\n#endif\n|\n#define |\n#define k(|<<99|/0|9223372036854775807"
            .split('|')
            .collect();
    let effort = std::env::var("WAKELINE_EFFORT").map_or(1, |times| times.parse().unwrap());
    for seed in 0..4000 * effort {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut text: Vec<char> = PORTABLE[random.usize(..PORTABLE.len())].0.chars().collect();
        for _ in 0..random.usize(1..6) {
            let start = random.usize(..=text.len());
            let end = text.len().min(start + random.usize(..8));
            let replacement: Vec<char> = match random.u8(..3) {
                0 => Vec::new(),
                1 => text[random.usize(..=start)..end].to_vec(),
                _ => pieces[random.usize(..pieces.len())].chars().collect(),
            };
            text.splice(start..end, replacement);
        }
        let text = String::from_iter(text);
        let dialect = DIALECTS[random.usize(..DIALECTS.len())];

        let outcome = std::panic::catch_unwind(|| read(dialect, &text));

        assert!(outcome.is_ok(), "seed {seed}: {text:?}");
    }
}
