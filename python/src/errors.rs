//! Errors and panics as Python's exceptions.

use std::panic::{AssertUnwindSafe, catch_unwind};

use pyo3::{PyErr, PyResult, import_exception};

import_exception!(discoc._errors, Error);
import_exception!(discoc._errors, SpecError);
import_exception!(discoc._errors, FileError);
import_exception!(discoc._errors, InvalidError);
import_exception!(discoc._errors, NotFiniteError);

fn raised(fault: discoc::Error) -> PyErr {
    let message = fault.to_string();
    match fault {
        discoc::Error::Spec(_) => SpecError::new_err(message),
        discoc::Error::File { .. } => FileError::new_err(message),
        discoc::Error::Invalid(_) | discoc::Error::Limit(_) => InvalidError::new_err(message),
        discoc::Error::Diverged { .. } | discoc::Error::NotFinite { .. } => NotFiniteError::new_err(message),
        _ => Error::new_err(message),
    }
}

/// Every call into discoc goes through this. PyO3's own exception for a panic would pass `except Exception`.
pub fn guarded<T>(call: impl FnOnce() -> discoc::Result<T>) -> PyResult<T> {
    let result = catch_unwind(AssertUnwindSafe(call)).map_err(|panic| {
        let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Error::new_err(format!("this is a bug in discoc: {}", cause.unwrap_or("it gave no cause")))
    });
    result?.map_err(raised)
}

pub fn invalid(message: impl Into<String>) -> discoc::Error {
    discoc::Error::Invalid(message.into())
}
