//! Wakeline's errors as Python's exceptions.

use pyo3::PyErr;
use pyo3::exceptions::{PyMemoryError, PyRuntimeError, PyTimeoutError, PyValueError};
use wakeline::Error;

pub(crate) fn raise(error: Error) -> PyErr {
    let message = error.to_string();
    match error {
        Error::InvalidArgument(_) | Error::Data(_) | Error::Mismatch(_) => PyValueError::new_err(message),
        Error::OutOfMemory { .. } | Error::OutOfHostMemory(_) => PyMemoryError::new_err(message),
        Error::Timeout { .. } => PyTimeoutError::new_err(message),
        _ => PyRuntimeError::new_err(message),
    }
}

/// The choice that displays as `name`. `what` is the argument that gave it.
pub(crate) fn choose<T: Copy + ToString>(what: &str, name: &str, choices: &[T]) -> Result<T, Error> {
    choices.iter().copied().find(|choice| choice.to_string() == name).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(T::to_string).collect();
        Error::InvalidArgument(format!("{what} must be auto or one of {}, not {name:?}", names.join(", ")))
    })
}
