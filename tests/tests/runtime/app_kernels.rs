//! The apps' kernels, for tests that compile them for devices that are not here.

use wakeline::Kernel;

/// Of expressions that have every operation between them.
fn array_kernels() -> Vec<Kernel> {
    use wakeline_arrays::{DType::*, Devices, Expr, Formula, math::cast};
    let devices = Devices::new([wakeline::open("reference").unwrap()]).unwrap();
    let reals = "arcsin(a) + arccos(a) + arctan(a) + arcsinh(a) + arccosh(a) + arctanh(a) + exp2(a) + expm1(a) + log2(a) + log10(a) + log1p(a) \
                 + cbrt(a) + floor(a) + ceil(a) + trunc(a) + a // b + a ** b + a.astype(int8) + minimum(a, b)";
    let samples = [
        (F32, reals),
        (I16, "(a // b + a ** b - abs(a) * -b) ^ ~a << b >> arange(1)"),
        (F16, "(erf(a) * b + a.astype(float64).astype(float16)).astype(float32)"),
        (C128, "tan(a) * sqrt(b) + sinh(a) ** b"),
    ]
    .map(|(dtype, text)| {
        let [a, b] = [1, 2]
            .map(|value| pollster::block_on(Expr::full(&devices, &[1], cast(value, dtype)).eval()).unwrap());
        Formula::parse(text, &["a", "b"]).unwrap().bind(&[("a", &a), ("b", &b)])
    });
    wakeline_arrays::kernels(&samples)
}

pub(crate) fn app_kernels() -> Vec<Kernel> {
    [array_kernels(), wakeline_sampling::kernels(), wakeline_spmv::kernels().unwrap()].concat()
}
