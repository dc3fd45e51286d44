//! What differs between CUDA C++ and OpenCL C, beyond what their preludes hide.

use crate::{AtomicOp, Scalar};

/// In templates, `$` stands for the operand.
pub(super) struct Table {
    pub(super) header: &'static str,
    pub(super) launch_bounds: Option<&'static str>,
    pub(super) align: fn(usize) -> String,
    /// The definition of `pause_u32`.
    pub(super) pause: Option<&'static str>,
    /// The functions that cast `f32` to `u32` and to `i32` as Rust does.
    pub(super) saturating_casts: Option<[&'static str; 2]>,
    /// The suffix of a 64-bit literal.
    pub(super) long: &'static str,
    /// What goes before the braces of a struct's value, with `$` for its type.
    pub(super) compound: &'static str,
    pub(super) zero_members: &'static str,
    /// The function for a product of `f32` and of `f64` that is never fused with a sum, if `*` may be.
    pub(super) rounded_product: Option<[&'static str; 2]>,
    /// These five are for 32 bits, and for 64.
    pub(super) float_to_bits: [&'static str; 2],
    pub(super) bits_to_float: [&'static str; 2],
    pub(super) mul_high: [&'static str; 2],
    pub(super) count_ones: [&'static str; 2],
    pub(super) leading_zeros: [&'static str; 2],
    /// Statements that set `f32 value` from `u16 bits`, and the reverse.
    pub(super) widen_f16: &'static str,
    pub(super) narrow_f16: &'static str,
    /// The device's own function for an atomic operation, if it has one.
    pub(super) atomic: fn(AtomicOp, Scalar) -> Option<String>,
    /// What 64-bit atomics need first.
    pub(super) enable_long_atomics: Option<&'static str>,
    /// A volatile load or store is an atomic one.
    pub(super) has_atomic_volatile: bool,
}

pub(super) const CUDA: Table = Table {
    header: "",
    launch_bounds: Some("__launch_bounds__"),
    align: |bytes| format!("__align__({bytes})"),
    pause: Some("FUNCTION void pause_u32(u32 a) {\n#if __CUDA_ARCH__ >= 700\n    __nanosleep(a);\n#endif\n}"),
    saturating_casts: Some(["__float2uint_rz", "__float2int_rz"]),
    long: "ll",
    compound: "$",
    zero_members: "{}",
    rounded_product: Some(["__fmul_rn", "__dmul_rn"]),
    float_to_bits: ["__float_as_uint($)", "(u64)__double_as_longlong($)"],
    bits_to_float: ["__uint_as_float($)", "__longlong_as_double($)"],
    mul_high: ["__umulhi", "__umul64hi"],
    count_ones: ["__popc", "__popcll"],
    leading_zeros: ["__clz", "__clzll"],
    widen_f16: r#"asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));"#,
    narrow_f16: r#"asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));"#,
    atomic: |op, scalar| {
        let name = match op {
            AtomicOp::Add => "Add",
            _ if scalar.is_float() => return None,
            AtomicOp::Load | AtomicOp::Store => return None,
            AtomicOp::Swap => "Exch",
            AtomicOp::CompareAndSwap => "CAS",
            AtomicOp::Min => "Min",
            AtomicOp::Max => "Max",
            AtomicOp::And => "And",
            AtomicOp::Or => "Or",
            AtomicOp::Xor => "Xor",
        };
        Some(format!("atomic{name}"))
    },
    enable_long_atomics: None,
    has_atomic_volatile: true,
};

pub(super) const OPENCL: Table = Table {
    header: "#pragma OPENCL FP_CONTRACT OFF\n",
    launch_bounds: None,
    align: |bytes| format!("__attribute__((aligned({bytes})))"),
    pause: None,
    saturating_casts: None,
    long: "l",
    compound: "($)",
    zero_members: "{0}",
    rounded_product: None,
    float_to_bits: ["as_uint($)", "as_ulong($)"],
    bits_to_float: ["as_float($)", "as_double($)"],
    mul_high: ["mul_hi", "mul_hi"],
    count_ones: ["popcount", "popcount"],
    leading_zeros: ["clz", "clz"],
    widen_f16: "value = vload_half(0, (const __private half*)&bits);",
    narrow_f16: "vstore_half_rte(value, 0, (__private half*)&bits);",
    atomic: |op, scalar| {
        let name = match op {
            _ if scalar.is_float() => return None,
            AtomicOp::Load | AtomicOp::Store => return None,
            // For 64 bits, these need a second extension, which fewer devices have.
            AtomicOp::Min | AtomicOp::Max | AtomicOp::And | AtomicOp::Or | AtomicOp::Xor
                if scalar.size() == 8 =>
            {
                return None;
            }
            AtomicOp::Swap => "xchg",
            AtomicOp::CompareAndSwap => "cmpxchg",
            AtomicOp::Add => "add",
            AtomicOp::Min => "min",
            AtomicOp::Max => "max",
            AtomicOp::And => "and",
            AtomicOp::Or => "or",
            AtomicOp::Xor => "xor",
        };
        Some(format!("{}_{name}", if scalar.size() == 8 { "atom" } else { "atomic" }))
    },
    enable_long_atomics: Some("#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable"),
    has_atomic_volatile: false,
};
