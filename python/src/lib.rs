//! `discoc._native`: discoc's public API for the Python package around it, which gives it its form. `_native.pyi` has its types.

mod data;
mod errors;
mod model;
mod operator;
mod tensors;
mod threads;

#[pyo3::pymodule]
mod _native {
    use std::collections::HashMap;
    use std::ffi::OsString;

    use discoc::{Setting, TrainOptions};
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::data::{Array, Data};
    #[pymodule_export]
    use crate::model::{Dynamics, Model, Spec};
    #[pymodule_export]
    use crate::operator::{Operator, Tape};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// The names of the options of each kind.
    #[pyfunction]
    fn settings() -> HashMap<&'static str, Vec<&'static str>> {
        let tables: [(_, &[Setting]); 3] = [
            ("reading", discoc::Data::SETTINGS),
            ("training", TrainOptions::SETTINGS),
            ("solver", discoc::Model::SOLVER_SETTINGS),
        ];
        tables.map(|(kind, settings)| (kind, settings.iter().map(|setting| setting.name).collect())).into()
    }

    /// Runs a command line, and says whether it succeeded.
    #[pyfunction]
    fn command(py: Python, words: Vec<OsString>) -> bool {
        py.detach(|| discoc::cli::succeeds(words))
    }
}
