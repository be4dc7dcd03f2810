//! `discoc doctor`.

use std::f32::consts::TAU;

use itertools::{Itertools, izip};
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use serde::Serialize;
use serde_json::json;

use super::{Report, Runtime};
use crate::backend::Precision;
use crate::backend::cpu::{Cpu, Isa};
use crate::backend::cuda::installed;
use crate::backend::{Backend, Device, Pass, Ports, Shared, Sums, compiler_version, on_device};
use crate::base::domain::{Boundary, Domain};
use crate::base::text::{metric, table};
use crate::base::values::sum;
use crate::graph::{Input, Output};
use crate::lang::Spec;
use crate::{Error, Result};

/// How far a GPU's results may be from the CPU's, as a share of their size.
const LIMITS: [(Precision, f64); 3] = [(Precision::Fp32, 2e-5), (Precision::Tf32, 5e-3), (Precision::Bf16, 4e-2)];

#[derive(Clone, Copy, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
enum State {
    Ok,
    /// Only some uses need it.
    Missing,
    Failed,
}

#[derive(Serialize)]
struct Finding {
    what: String,
    state: State,
    detail: String,
}

fn finding(what: impl ToString, found: Result<String>, otherwise: State) -> Finding {
    let (state, detail) = found.map_or_else(|fault| (otherwise, fault.to_string()), |detail| (State::Ok, detail));
    Finding { what: what.to_string(), state, detail }
}

impl Runtime<'_> {
    /// Says which compiler, driver, libraries and GPUs there are, tests each device, and says how to get what is missing.
    /// The report has failed if the CPU cannot run kernels, or if a device gives wrong results.
    pub fn doctor(&self) -> Report {
        let mut findings = vec![
            finding("C compiler", compiler_version(), State::Failed),
            finding("vectors", Isa::chosen().map(|isa| isa.name().into()), State::Failed),
            finding("cpu: solver", solves(&Device::default()), State::Failed),
        ];
        let driver = installed::driver();
        let Ok(version) = driver else {
            findings.push(finding("NVIDIA driver", driver.map(|_| String::new()), State::Missing));
            return report(&findings);
        };
        let from = |library: &str, text: String| match installed::wheel_of(library) {
            Some(path) => format!("{text}, from {}", path.display()),
            None => text,
        };
        let nvrtc = installed::nvrtc_for(version).map(|nvrtc| from("nvrtc", nvrtc.version.to_string()));
        let cublas = installed::cublas().map(|version| from("cublas", version.to_string()));
        let sums = if cublas.is_ok() { Sums::OfTheBatch } else { Sums::OfEachSample };
        let can_compile = nvrtc.is_ok();
        findings.extend([
            finding("NVIDIA driver", Ok(format!("for CUDA {version}")), State::Missing),
            finding("NVRTC", nvrtc, State::Missing),
            finding("cuBLAS", cublas, State::Missing),
            finding("NCCL", installed::nccl().map(|_| from("nccl", "found".into())), State::Missing),
        ]);
        let none = || Error::Device("the driver sees none: see CUDA_VISIBLE_DEVICES".into());
        let cards = installed::cards().and_then(|cards| if cards.is_empty() { Err(none()) } else { Ok(cards) });
        let cards =
            cards.map_err(|fault| findings.push(finding("GPUs", Err(fault), State::Missing))).unwrap_or_default();
        let progress = self.progress(cards.len());
        for (number, card) in cards.iter().enumerate() {
            let text = format!("{}, {}, sm_{}", card.name, metric(card.bytes as f64, "B"), card.capability);
            findings.push(finding(format_args!("cuda:{number}"), Ok(text), State::Failed));
            if can_compile {
                findings.extend(test_gpu(number, sums));
            }
            progress(1);
        }
        report(&findings)
    }
}

fn report(findings: &[Finding]) -> Report {
    let rows = findings.iter().map(|own| vec![own.what.clone(), own.state.to_string(), own.detail.clone()]);
    let failed = findings.iter().any(|own| own.state == State::Failed);
    Report { failed, ..Report::new(table(&["what", "state", "found"], rows), json!({"findings": findings})) }
}

fn test_gpu(number: usize, sums: Sums) -> Vec<Finding> {
    let named =
        |test: &dyn ToString, found| finding(format_args!("cuda:{number}: {}", test.to_string()), found, State::Failed);
    let device = match Device::cuda(number, false) {
        Ok(device) => device,
        Err(fault) => return vec![named(&"opening", Err(fault))],
    };
    let want = with_gradients(&Cpu::default(), sums);
    let each = LIMITS.into_iter().filter_map(|(precision, limit)| {
        let (device, want) = (device.with_precision(precision).ok()?, want.as_ref().ok()?);
        let got = on_device!(device, |backend| with_gradients(backend, sums));
        let found =
            got.and_then(|got| judged(izip!(&got, want).map(|(got, want)| distance(got, want)), limit, "the CPU's"));
        Some(named(&format_args!("{precision} kernels"), found))
    });
    [named(&"solver", solves(&device))].into_iter().chain(each).collect()
}

fn distance(got: &[f32], want: &[f32]) -> f64 {
    let errors = izip!(got, want).map(|(got, want)| got - want).collect_vec();
    (sum(&errors, |error| error * error) / sum(want, |value| value * value)).sqrt()
}

fn judged(distances: impl IntoIterator<Item = f64>, limit: f64, against: &str) -> Result<String> {
    let worst = distances.into_iter().map(f64::abs).max_by(f64::total_cmp).unwrap_or(0.0);
    let text = format!("results are {worst:.0e} from {against}");
    if worst <= limit { Ok(text) } else { Err(Error::Device(format!("{text}, but should be within {limit:.0e}"))) }
}

/// A wave decays exponentially.
fn solves(device: &Device) -> Result<String> {
    let spec = Spec::parse("decay", "operator(u) { -weight(1) * u }")?;
    let operator = Runtime::new(device.clone()).operator(&spec, &Domain::new(&[64], 1, &[Boundary::Periodic])?)?;
    let mut u = (0..64).map(|cell| (TAU * cell as f32 / 64.0).sin()).collect_vec();
    let want = u.iter().map(|value| value * (-0.5f32).exp()).collect_vec();
    operator.step(&[0.5], &mut u)?;
    judged([distance(&u, &want)], 1e-4, "the exact solution")
}

/// du/dt, and the gradients of the state and of all weights, from the second run, which on a GPU is a graph.
fn with_gradients<B: Backend>(backend: &B, sums: Sums) -> Result<[Vec<f32>; 3]> {
    let domain = Domain::new(&[16, 16], 2, &[Boundary::Periodic; 2])?;
    let operator = Spec::parse("doctor", include_str!("doctor.disco"))?.operator(&domain)?;
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let weights = operator.network.weights.iter().map(|weight| weight.initial_values(&mut random)).collect_vec();
    let weights: Vec<_> = weights.iter().map(|values| backend.share(values)).try_collect()?;
    let theta = backend.upload(&[&operator.layout.random_theta(0)])?;
    let len = domain.state_len();
    let u = backend.upload(&[&(0..len).map(|cell| (cell as f32).powf(1.5).sin()).collect_vec()])?;
    let mut summed = backend.adopt(vec![0.0; operator.network.sums_len(operator.layout.len())])?;
    let program = backend.compile(&operator.lower_with_gradients()?.plan, sums)?;
    let mut workspace = backend.workspace(&program, 1)?;
    let mut rate = backend.zeros(1, len)?;
    let mut gradient = backend.zeros(1, len)?;
    for _ in 0..2 {
        backend.clear(&mut summed)?;
        let ports = Ports::<B>::new(Input::State, &u).reading(Input::Theta, &theta).reading(Input::Cotangent, &u);
        let call =
            ports.writing(Output::Result, &mut rate).writing(Output::Gradient, &mut gradient).within(&mut workspace);
        backend.run(&program, Pass::Both, &mut [call], Shared { weights: &weights, sums: Some(&mut summed) })?;
    }
    Ok([backend.release(rate)?, backend.release(gradient)?, backend.release(summed)?])
}
