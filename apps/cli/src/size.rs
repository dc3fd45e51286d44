//! Sizes in bytes, as people write them.

/// A bare `K`, `M`, `G` or `T` is binary, as in nccl-tests.
pub(crate) fn parse(text: &str) -> Result<usize, &'static str> {
    let number = text.trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
    let unit = text[number.len()..].to_ascii_lowercase();
    let scales = ["k", "m", "g", "t"].into_iter().zip(1..).find_map(|(prefix, power)| {
        match unit.strip_prefix(prefix)? {
            "" | "ib" => Some(1024f64.powi(power)),
            "b" => Some(1000f64.powi(power)),
            _ => None,
        }
    });
    let scale = if unit.is_empty() || unit == "b" { Some(1.0) } else { scales };
    let bytes = scale.zip(number.trim().parse::<f64>().ok()).map(|(scale, number)| (scale * number).round());
    // Up to there, every whole number is exact.
    let bytes = bytes.filter(|bytes| (0.0..=2f64.powi(53)).contains(bytes));
    bytes.map(|bytes| bytes as usize).ok_or("expected a size such as 4096, 24KiB or 1.5GB")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_binary_or_decimal_by_their_unit() {
        let sizes =
            ["0", "17B", "24KiB", "24kb", "1.5 GB", "8M", "2TiB", "1e3"].map(|text| parse(text).unwrap());
        assert_eq!(sizes, [0, 17, 24_576, 24_000, 1_500_000_000, 8 << 20, 2 << 40, 1000]);
        for text in ["", "KiB", "-1", "1XB", "inf", "1e30", "1,5MB", "1KiBs", "é"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
