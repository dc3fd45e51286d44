//! Public sample files with known answers. They are not part of the repository.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::skip;

/// One file, and what `expected.json` says of it.
#[derive(Debug)]
pub struct Sample {
    /// The Matrix Market file.
    pub path: PathBuf,
    expected: Value,
}

impl Sample {
    /// Whether the file must be refused.
    pub fn is_invalid(&self) -> bool {
        self.expected.get("error").is_some()
    }

    /// Whether the only reason to refuse it is that it is complex.
    pub fn is_complex(&self) -> bool {
        self.expected["error"].as_str().is_some_and(|cause| cause.starts_with("complex"))
    }

    /// Asserts that a report has the expected `rows`, `cols`, `nnz`, `y_norm2` and `y_sum`, the last two to
    /// `tolerance` of the sum of all the terms' magnitudes.
    pub fn assert_matches(&self, report: &Value, tolerance: f64) {
        let (name, expected) = (self.path.display(), &self.expected);
        for key in ["rows", "cols", "nnz"] {
            assert_eq!(report[key], expected[key], "{key} of {name}");
        }
        let number =
            |value: &Value| value.as_f64().unwrap_or_else(|| panic!("{value} for {name} is not a number"));
        for key in ["y_norm2", "y_sum"] {
            let (found, wanted) = (number(&report[key]), number(&expected[key]));
            let close = (found - wanted).abs() <= tolerance * number(&expected["y_abs_scale"]);
            assert!(close, "{key} of {name} is {found}, not {wanted}");
        }
    }
}

/// The sample matrices in `../shared/data`, or none if that folder is absent.
pub fn samples() -> Vec<Sample> {
    files_of("matrices").into_iter().map(|(path, expected)| Sample { path, expected }).collect()
}

/// The files that `expected.json` lists under this key, with what it says of each. There are none if the folder is absent.
pub fn files_of(kind: &str) -> Vec<(PathBuf, Value)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/data");
    let Ok(text) = std::fs::read_to_string(folder.join("expected.json")) else {
        skip("data", "there is no ../shared/data");
        return Vec::new();
    };
    let all: Value = serde_json::from_str(&text).expect("expected.json is JSON");
    let files = all[kind].as_object().expect("expected.json lists that kind");
    files.iter().map(|(name, expected)| (folder.join(name), expected.clone())).collect()
}
