//! Expressions from text.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use wakeline::{Capabilities, Dialect};
use wakeline_arrays::{Array, DType, Formula};
use wakeline_tests::{Random, seeds};

use crate::model::{Model, Z};
use crate::{ONE, on_the_cpu, refusal};

#[test]
fn text_means_what_it_does_in_python() {
    let cases: [(&str, &[usize], &[f64]); 18] = [
        ("-2**2 + 2**-1 + 2**3**2 + 0*v", &[2], &[508.5, 508.5]),
        ("10 - v - 3 * 4 / 8", &[2], &[7.5, 10.5]),
        ("7 // v * 10 + 7 % v", &[2], &[70.0, -41.0]),
        ("(v > 0) & (v < 2) | ~True", &[2], &[1.0, 0.0]),
        ("m @ v + 1_0.5e-1", &[2], &[-1.95, -3.95]),
        ("m.T - v[:, None]", &[2, 2], &[0.0, 2.0, 4.0, 6.0]),
        ("np.sum(m, axis=0) * m.max()", &[2], &[16.0, 24.0]),
        ("m - mean(m, -1, keepdims=True)", &[2, 2], &[-0.5, 0.5, -0.5, 0.5]),
        ("sum(m, axis=(0, 1))", &[], &[10.0]),
        ("np.fft.fft(m, axis=0).real", &[2, 2], &[4.0, 6.0, -2.0, -2.0]),
        ("(ifft2(fft2(m)) * 1j).imag.reshape(-1)", &[4], &[1.0, 2.0, 3.0, 4.0]),
        ("where(v == 1, pi, e)", &[2], &[std::f64::consts::PI, std::f64::consts::E]),
        ("clip(m * .9, None, 3).astype(np.int32)[..., np.newaxis]", &[2, 2, 1], &[0.0, 1.0, 2.0, 3.0]),
        ("v.astype(uint64) % 2**63 & (2**64 - 1) & 7", &[2], &[1.0, 6.0]),
        ("v * 0.0 + -10000000000000000000 / 1e19 * (True + True)", &[2], &[-2.0, -2.0]),
        ("maximum(1, 2) * v.astype(uint8)", &[2], &[2.0, 508.0]),
        ("clip(v.astype(uint8), -1, 300)", &[2], &[1.0, 254.0]),
        ("v * 10**30 / 1e30", &[2], &[1.0, -2.0]),
    ];
    on_the_cpu(&[crate::UNEVEN], async |devices| {
        let (m, v) = (
            Array::from_vec(devices, &[2, 2], vec![1, 2, 3, 4]).await?,
            Array::from_vec(devices, &[2], vec![1, -2]).await?,
        );
        for (text, shape, values) in cases {
            println!("{text}");
            let expected = Model { shape: shape.into(), values: values.iter().map(Z::from).collect() };
            expected.check(Formula::parse(text, &["m", "v"])?.bind(&[("m", &m), ("v", &v)])).await?;
        }
        let mismatch = Formula::parse("sin(v) + m.reshape(4)", &["m", "v"])?.bind(&[("m", &m), ("v", &v)]);
        assert!(
            refusal(mismatch.eval().await)
                .starts_with("column 8: the shapes (2,) and (4,) cannot be broadcast together")
        );
        Ok(())
    });
}

#[test]
fn a_syntax_error_points_at_its_column() {
    assert_eq!(
        refusal(Formula::parse("é + * a", &["a", "é"])),
        "column 5: expected a name, a number or `(`, but found `*`\n  é + * a\n      ^"
    );
    let cases = [
        ("", "column 1: expected a name, a number or `(`, but the expression ends"),
        ("sin(a", "column 6: expected `)`, but the expression ends"),
        ("a a", "column 3: expected an operator, but found `a`"),
        ("a + b", "column 5: no array is named `b`"),
        ("a + sine(a)", "column 5: no function is named `sine`: the nearest is `sin`"),
        ("np.cummsum(a)", "column 4: no function is named `cummsum`: the nearest is `cumsum`"),
        ("a.arg_max()", "column 3: no function is named `arg_max`: the nearest is `argmax`"),
        ("b = a\nb += c", "line 2, column 6: no array is named `c`"),
        ("n, m = a.shape", "column 2: a tuple cannot be unpacked"),
        ("a[0] = a[1] = 0", "column 13: a statement has one assignment"),
        ("b[0] = a", "column 1: no array is named `b`"),
        ("pad(a, 1, 'edge)", "column 11: this quote is not closed"),
        ("a; exit()", "column 2: only an assignment can stand before `;`"),
        ("a ? 1", "column 3: unexpected character `?`"),
        ("a * 1.2.3", "column 5: this is not a number"),
        ("0 < a < 1", "column 7: comparisons cannot be chained"),
        ("sum(a, axes=0)", "column 8: `sum` has no parameter `axes`"),
        ("sin(a, a)", "column 8: this is one argument too many for `sin(x)`"),
        ("hypot(a)", "column 1: `hypot` lacks its argument `x2`"),
        ("a[1:2:3:4]", "column 8: expected `]`"),
    ];
    for (text, start) in cases {
        let message = refusal(Formula::parse(text, &["a"]));
        assert!(message.starts_with(start), "{message}");
    }
}

#[test]
fn nesting_and_length_past_the_limits_are_refused() {
    for (open, close) in
        [("(", ")"), ("sin(", ")"), ("-", ""), ("a**", ""), ("[", "]"), ("a[", "]"), ("a.clip(", ")")]
    {
        let nested =
            |depth| Formula::parse(&format!("{}a{}", open.repeat(depth), close.repeat(depth)), &["a"]);
        assert!(nested(Formula::MAX_NESTING).is_ok());
        assert!(
            [Formula::MAX_NESTING + 1, 5000]
                .iter()
                .all(|&depth| refusal(nested(depth)).contains("nested more than the limit of 128 levels"))
        );
    }
    assert!(refusal(Formula::parse(&"a+".repeat(40_000), &["a"])).ends_with("more than the limit of 65536"));
}

#[test]
fn no_name_or_number_reaches_a_kernels_source() {
    on_the_cpu(&[ONE], async |devices| {
        let x = Array::from_vec(devices, &[1], vec![1f32]).await?;
        let sources = [("a", "2"), ("injected_name", "31337.25")].map(|(name, number)| {
            let expr =
                Formula::parse(&format!("sin({name}) * {number}"), &[name]).unwrap().bind(&[(name, &x)]);
            assert_eq!(expr.dtype(), Ok(DType::F32));
            wakeline_arrays::kernels(&[expr])
                .iter()
                .map(|kernel| kernel.source_for(&Capabilities::new(Dialect::Cuda)).0)
                .collect::<Vec<_>>()
        });
        assert!(sources[0] == sources[1]);
        Ok(())
    });
}

#[test]
fn no_soup_of_tokens_panics() {
    let words: Vec<_> = "a a b b c 0 1 -1 2.5 1j 9223372036854775807 18446744073709551615 + - * / // % ** @ < == & ~ ( ( ) ) ) , sum( max( mean( fft( \
                         where( clip( round( sign( .reshape( .T .astype(uint8) .astype(bool) [None] axis= keepdims= None True".split_whitespace().collect();
    on_the_cpu(&[crate::UNEVEN], async |devices| {
        let arrays = [
            Array::from_fn(devices, &[2, 2], |at| at as i8).await?,
            Array::from_fn(devices, &[2], |at| at as f32).await?,
            Array::from_vec::<Z>(devices, &[0], vec![]).await?,
        ];
        let mut evaluated = 0;
        for seed in seeds(60_000) {
            let mut random = Random::new(seed);
            let text = (0..2 + random.below(6))
                .map(|_| words[random.below(words.len())])
                .collect::<Vec<_>>()
                .join(" ");
            let Ok(formula) = Formula::parse(&text, &["a", "b", "c"]) else { continue };
            evaluated += usize::from(
                formula.bind(&[("a", &arrays[0]), ("b", &arrays[1]), ("c", &arrays[2])]).eval().await.is_ok(),
            );
        }
        assert!(evaluated > 300, "{evaluated}");
        Ok(())
    });
}

#[test]
fn no_mutation_of_a_program_makes_the_parser_panic() {
    let programs: Vec<_> = include_str!("../../data/numpy/programs.txt").lines().collect();
    let pieces = [
        "",
        "(",
        ")",
        "[",
        "]",
        ",",
        ":",
        ";",
        "=",
        ".",
        "...",
        "'",
        "\"",
        "\\",
        "#",
        "\n",
        "\r",
        "\0",
        "é",
        "−",
        "_",
        "e",
        "j",
        "0x",
        "1e999",
        "-",
        "**",
        "np.",
        "99999999999999999999999999999999999999999",
    ];
    let mut parsed = 0;
    for seed in seeds(5000) {
        let mut random = Random::new(seed);
        let mut text: Vec<char> = programs[random.below(programs.len())].chars().collect();
        for _ in 0..1 + random.below(3) {
            let start = random.below(text.len() + 1);
            let end = text.len().min(start + random.below(3));
            // A long run finds what recurses without a bound.
            let times = if random.below(100) == 0 { 2000 } else { 1 };
            text.splice(start..end, pieces[random.below(pieces.len())].repeat(times).chars());
        }
        let text = String::from_iter(text);

        let outcome = std::panic::catch_unwind(|| Formula::parse(&text, &["c", "i", "m", "v"]).is_ok());

        parsed += usize::from(outcome.unwrap_or_else(|_| panic!("seed {seed}: {text:?}")));
    }
    assert!(parsed > 50, "{parsed}");
}

#[test]
fn lines_end_assignments_but_not_expressions() {
    let text = "b = (a\n + 1)\nb[0] = a[1] *\n 10\r\nadd.at(b, [1, 1], 2)\n\n-b\n + 100";
    on_the_cpu(&[ONE], async |devices| {
        let mut arrays = HashMap::from([("a".into(), Array::from_vec(devices, &[2], vec![1, 2]).await?)]);
        let formula = Formula::parse(text, &["a", "b"])?;
        assert!(formula.uses("a") && !formula.uses("b"));
        assert_eq!(formula.run(devices, &mut arrays).await?.to_vec::<i32>().await?, [80, 93]);
        assert!(refusal(formula.bind(&[("a", &arrays["a"])]).eval().await).contains("needs `Formula::run`"));
        Ok(())
    });
}

#[test]
fn no_call_or_assignment_with_awkward_arguments_panics() {
    let functions = "roll pad diff flip concatenate stack take take_along_axis repeat tile tril squeeze moveaxis transpose expand_dims broadcast_to \
                     sort argsort searchsorted cumsum argmax var norm dot outer vecdot matmul rfft irfft irfftn fft2 fftshift fftfreq arange linspace \
                     eye zeros full_like unique bincount histogram nonzero prod all reshape round where int hstack vstack logaddexp left_shift";
    let functions: Vec<_> = functions.split_whitespace().collect();
    let arguments = [
        "a", "a", "a", "b", "b", "c", "d", "a>0", "b>0", "0", "1", "2", "-1", "-3", "2**70", "1.5", "nan",
        "True", "None", "()", "(1,0)", "[0,1]", "[a,a]", "[]", "'wrap'",
    ];
    let indices = [&arguments[..], &[":", "::-1", "1:", "...", "2**70::-2**70", ":0"]].concat();
    on_the_cpu(&[crate::UNEVEN], async |devices| {
        let arrays = [
            ("a".into(), Array::from_fn(devices, &[2, 3], |at| at as i8 % 2).await?),
            ("b".into(), Array::from_fn(devices, &[3], |at| at as u32).await?),
            ("c".into(), Array::from_vec::<f32>(devices, &[0, 2], vec![]).await?),
            ("d".into(), Array::from_vec(devices, &[], vec![Z::ONE]).await?),
        ];
        let mut evaluated = 0;
        for seed in seeds(20_000) {
            let mut random = Random::new(seed);
            let choice = random.below(4 * functions.len() / 3);
            let count = 1 + random.below(3);
            let mut some = |words: &[&str], count| {
                (0..count).map(|_| words[random.below(words.len())]).collect::<Vec<_>>().join(",")
            };
            let text = match functions.get(choice) {
                Some(function) => format!("{function}({})", some(&arguments, count)),
                None => format!(
                    "{}[{}] {} {}",
                    some(&["a", "b", "c", "d"], 1),
                    some(&indices, count),
                    some(&["=", "+=", "*"], 1),
                    some(&arguments, 1)
                ),
            };
            let Ok(formula) = Formula::parse(&text, &["a", "b", "c", "d"]) else { continue };
            let run =
                AssertUnwindSafe(async { formula.run(devices, &mut HashMap::from(arrays.clone())).await });
            evaluated += usize::from(run.catch_unwind().await.unwrap_or_else(|_| panic!("{text}")).is_ok());
        }
        assert!(evaluated > 1000, "{evaluated}");
        Ok(())
    });
}
