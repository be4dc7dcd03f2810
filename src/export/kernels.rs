//! The kernels of all plans, each as a file with one function that takes its tensors' addresses.

use itertools::Itertools;

use super::Target;
use crate::backend::cpu::{self, Isa};
use crate::backend::cuda::schedule::Of;
use crate::backend::cuda::{Group, Operand, Step, steps};
use crate::backend::source::Dialect;
use crate::backend::{Precision, Sums};
use crate::base::outputs::MARK;
use crate::graph::plan::{Kernel, Plan, TensorId};
use crate::{Error, Result};

/// Each file has its kernel for all of these, and the user's compiler flags choose.
const VARIANTS: [(Isa, &str); 4] = [
    (Isa::Avx512, "#if defined __AVX512F__ && defined __AVX512VL__ && defined __AVX512DQ__"),
    (Isa::Avx2, "#elif defined __AVX2__ && defined __FMA__"),
    (Isa::Neon, "#elif defined __aarch64__"),
    (Isa::Baseline, "#else"),
];

pub struct Kernels {
    name: String,
    target: Target,
    /// The distinct ones.
    texts: Vec<String>,
    /// Lengths in the workspace that suffice for any plan, as multiples of a cache line. `partials` are doubles.
    pub values: usize,
    pub scratch: usize,
    pub partials: usize,
}

/// A kernel, and the tensors that it runs on.
pub struct Call {
    pub symbol: String,
    pub tensors: Vec<TensorId>,
}

/// How one plan runs.
pub struct Schedule {
    pub calls: Vec<Call>,
    /// Each tensor's place among the workspace's `values`.
    pub offsets: Vec<usize>,
}

impl Kernels {
    pub fn new(target: Target, name: &str) -> Kernels {
        Kernels { name: name.into(), target, texts: vec![], values: 0, scratch: 0, partials: 0 }
    }

    pub fn add(&mut self, plan: &Plan) -> Result<Schedule> {
        let (offsets, values) = match self.target {
            Target::Cpu => plan.pack(Isa::extent),
            Target::Cuda => plan.pack(|tensor| tensor.shape.len()),
        };
        let mut calls = vec![];
        for kernel in &plan.kernels {
            match self.target {
                Target::Cpu => calls.push(self.add_for_cpu(plan, kernel)),
                Target::Cuda => calls.extend(self.add_for_cuda(plan, kernel)?),
            }
        }
        self.values = self.values.max(values);
        self.scratch = self.scratch.next_multiple_of(16);
        Ok(Schedule { calls, offsets })
    }

    fn symbol(&self, number: usize) -> String {
        format!("{}_kernel_{number}", self.name)
    }

    pub fn symbols(&self) -> impl Iterator<Item = String> {
        (0..self.texts.len()).map(|number| self.symbol(number))
    }

    pub fn declarations(&self) -> String {
        self.symbols().map(|symbol| format!("Kernel {symbol};")).join("\n")
    }

    /// Each one's symbol and file.
    pub fn sources(&self) -> impl Iterator<Item = (String, String)> {
        self.symbols().zip(&self.texts).map(|(symbol, text)| {
            let source = format!("/* {MARK}: a fused kernel. */\n\n{}", text.replace("@KERNEL@", &symbol));
            (symbol, source)
        })
    }

    fn call(&mut self, text: String, tensors: Vec<TensorId>) -> Call {
        let number = self.texts.iter().position(|known| *known == text).unwrap_or_else(|| {
            self.texts.push(text);
            self.texts.len() - 1
        });
        Call { symbol: self.symbol(number), tensors }
    }

    fn add_for_cpu(&mut self, plan: &Plan, kernel: &Kernel) -> Call {
        let mut text = String::new();
        let mut args = vec![];
        for (isa, condition) in VARIANTS {
            let unit = cpu::emit(plan, kernel, isa);
            let body = unit.text.to_string().replace("\nvoid ", "\nstatic void ");
            text += &format!(
                "{condition}\n#define ALL_TASKS {}\n#define FINISHES {}\n{body}",
                unit.tasks,
                u8::from(unit.partials > 0)
            );
            self.scratch = self.scratch.max(unit.scratch);
            self.partials = self.partials.max(unit.partials);
            args = unit.args;
        }
        self.call(include_str!("templates/kernel.c").replace("@VARIANTS@", &text), args)
    }

    fn add_for_cuda(&mut self, plan: &Plan, kernel: &Kernel) -> Result<Vec<Call>> {
        let steps = steps(plan, kernel, Sums::OfEachSample, Precision::Fp32)?;
        self.scratch = self.scratch.max(steps.scratch);
        let unsupported = || Error::Invalid(format!("`{}` cannot be exported for CUDA", kernel.name));
        let call = |step: Step| {
            let Step::Kernel(unit) = step else { return Err(unsupported()) };
            let tensor =
                |arg: &Operand| if let Operand::Tensor(tensor) = arg { Ok(*tensor) } else { Err(unsupported()) };
            let tensors = unit.args.iter().map(tensor).try_collect()?;
            let source = Group::alone(Of { kernel: 0, step: unit }).source();
            Ok(self.call(include_str!("templates/kernel.cu").replace("@BODY@", &source), tensors))
        };
        steps.all.into_iter().map(call).collect()
    }
}
