//! A spec's operator, compiled.

use std::sync::{Mutex, PoisonError};

use discoc::{Buffers, DeviceName, Work};
use numpy::PyArrayDyn;
use pyo3::prelude::*;

use crate::data::Data;
use crate::errors::{guarded, invalid};
use crate::model::Spec;
use crate::tensors::{floats, to_numpy};
use crate::threads::{Run, Stop, briefly};

/// It serves once.
#[pyclass(frozen, module = "discoc._native")]
pub struct Tape(Mutex<Option<discoc::Tape>>);

#[pyclass(frozen, module = "discoc._native")]
pub struct Operator {
    operator: discoc::Operator,
    is_on_gpu: bool,
    threads: usize,
}

/// θ, the state, the constant fields, the learned weights, the cotangent, the result and the sums.
type Tensors<'py> = [Option<Bound<'py, PyAny>>; 7];

#[pymethods]
impl Operator {
    /// `shape` has no data, only the options that give a domain.
    #[new]
    fn new(py: Python, run: Run, spec: &Spec, grid: Vec<usize>, shape: Data) -> PyResult<Operator> {
        let spec = spec.0.clone();
        let compile = move |runtime: &discoc::Runtime| runtime.operator(&spec, &runtime.domain(&shape.0, Some(&grid))?);
        Ok(Operator {
            operator: run.watch(py, Stop::Discarding, compile)?,
            is_on_gpu: matches!(run.device()?, DeviceName::Cuda(_)),
            threads: run.threads,
        })
    }

    /// Those of a state and of its constant fields.
    fn shapes(&self) -> [Vec<usize>; 2] {
        [self.operator.state_shape(), self.operator.constants_shape()]
    }

    fn layout(&self) -> Vec<(&str, &[usize])> {
        self.operator.layout().iter().map(|slice| (slice.name(), slice.shape())).collect()
    }

    fn random_theta<'py>(&self, py: Python<'py>, seed: u64) -> PyResult<Bound<'py, PyArrayDyn<f32>>> {
        let values = guarded(|| Ok(self.operator.random_theta(seed)))?;
        to_numpy(py, discoc::Tensor { shape: vec![values.len()], values })
    }

    fn initial_learned<'py>(&self, py: Python<'py>, seed: u64) -> PyResult<Vec<(String, Bound<'py, PyArrayDyn<f32>>)>> {
        let learned = guarded(|| Ok(self.operator.initial_learned(seed)))?;
        learned.into_iter().map(|(name, tensor)| Ok((name, to_numpy(py, tensor)?))).collect()
    }

    /// `work` is `rate`, `taped`, or an adjoint for a step. With a cotangent, it gives that work's gradients.
    fn run(
        &self,
        py: Python,
        work: &str,
        tensors: Tensors,
        tape: Option<&Tape>,
        stream: Option<usize>,
    ) -> PyResult<Option<Tape>> {
        let mut buffers = Buffers::default();
        let Buffers { theta, u, constants, learned, cotangent, result, sums, .. } = &mut buffers;
        for (to, from) in [theta, u, constants, learned, cotangent, result, sums].into_iter().zip(&tensors) {
            *to = floats(from.as_ref(), self.is_on_gpu)?;
        }
        buffers.stream = stream;
        let has_cotangent = tensors[4].is_some();
        let tape = tape.and_then(|tape| tape.0.lock().unwrap_or_else(PoisonError::into_inner).take());
        let tape = briefly(py, self.threads, || {
            let work = match (work, has_cotangent) {
                ("rate", false) => Work::Rate,
                ("taped", false) => Work::TapedRate,
                ("rate" | "taped", true) => Work::RateGradients(tape),
                (adjoint, _) => {
                    let adjoint = adjoint.parse().map_err(|_| invalid(format!("`{adjoint}` is no adjoint")))?;
                    if has_cotangent { Work::StepGradients(adjoint) } else { Work::Step }
                }
            };
            // SAFETY: `tensors` keeps the buffers alive, and PyTorch reuses a GPU's only in the order of this stream.
            // The package makes the results anew for each call, and gives a tape only with the inputs that made it.
            unsafe { self.operator.run_at(work, &buffers) }
        })?;
        Ok(tape.map(|tape| Tape(Some(tape).into())))
    }
}
