//! A plan's launches, loaded, and the commands that run them on a batch.

use std::collections::HashMap;
use std::ops::Range;

use itertools::{Itertools, izip};
use rayon::prelude::*;

use super::driver::{self, Command, Function, Gemm, Matrix};
use super::emit::{Operand, Product, ProductKind};
use super::group::MOST_MEMBERS;
use super::schedule::{Launch, Of, Schedule, summed};
use super::{Gpu, Rows};
use crate::backend::pool::Lent;
use crate::backend::{Backend, Call, Pass, Shared, Sums, misfit};
use crate::graph::plan::{Place, Plan, TensorId};
use crate::{Error, Result};

/// Ranks exchange the sums that one stretch of the backward pass has finished while the next runs.
const STRETCHES: usize = 8;

pub struct Program {
    steps: Vec<Loaded>,
    forward_steps: usize,
    /// Of the backward pass: each one's steps, and the parts of the sums that they add to.
    stretches: Vec<(Range<usize>, Vec<Range<usize>>)>,
    /// Each tensor's place and length.
    tensors: Vec<(Place, usize)>,
    tables: HashMap<TensorId, Rows>,
    /// For each kernel of the plan.
    scratches: Vec<Range<usize>>,
    workspace: usize,
}

enum Loaded {
    Kernels { function: Function, blocks: usize, members: Vec<Of<Vec<Operand>>> },
    Product(Of<Product>),
}

/// The memory for one run of a batch.
pub struct Workspace {
    values: Rows,
    tickets: Rows,
    _lent: Lent<Rows>,
}

impl Program {
    pub fn new(gpu: &Gpu, plan: &Plan, sums: Sums) -> Result<Program> {
        let Schedule { launches, forward, offsets, scratches, workspace } = Schedule::new(plan, sums, gpu.precision)?;
        let stretch = (launches.len() - forward).div_ceil(STRETCHES).max(1);
        let stretches = (forward..launches.len()).step_by(stretch).map(|first| {
            let steps = first..launches.len().min(first + stretch);
            let kernels = launches[steps.clone()].iter().flat_map(Launch::kernels);
            (steps, kernels.filter_map(|kernel| summed(plan, &plan.kernels[kernel])).collect())
        });
        let tables = plan.tensors.iter().enumerate().filter_map(|(id, tensor)| {
            let Place::Table(table) = &tensor.place else { return None };
            Some(gpu.constant(&table.iter().map(|value| value.get()).collect_vec()).map(|rows| (id, rows)))
        });
        let tensors = izip!(&plan.tensors, offsets).map(|(tensor, offset)| match &tensor.place {
            Place::Workspace { .. } => (Place::Workspace { offset }, tensor.shape.len()),
            place => (place.clone(), tensor.shape.len()),
        });
        Ok(Program {
            stretches: stretches.collect(),
            steps: load(gpu, &launches)?,
            forward_steps: forward,
            tensors: tensors.collect(),
            tables: tables.try_collect()?,
            scratches,
            workspace,
        })
    }

    pub(super) fn workspace(&self, gpu: &Gpu, batch: usize) -> Result<Workspace> {
        let [values, tickets] = [self.workspace, MOST_MEMBERS].map(|len| batch * Rows::stride_for(len));
        let lent = gpu.lend(values + tickets)?;
        let mut workspace = Workspace {
            values: lent.divided(0, batch, self.workspace)?,
            tickets: lent.divided(values, batch, MOST_MEMBERS)?,
            _lent: lent,
        };
        gpu.clear(&mut workspace.tickets).map(|()| workspace)
    }

    pub(super) fn summed(&self) -> Vec<Vec<Range<usize>>> {
        self.stretches.iter().map(|(_, summed)| summed.clone()).collect()
    }

    /// Checks each buffer against the shapes that the kernels were made for.
    pub(super) fn commands(&self, pass: Pass, call: &Call<Gpu>, shared: &Shared<Gpu>) -> Result<Vec<Command>> {
        let Call { ports, workspace, controls, .. } = call;
        let batch = workspace.values.count();
        let mask = controls.map(|controls| controls.active.holding(batch, 1)).transpose()?;
        let resolve = |kernel: usize, operand: Operand| {
            let scratch = &self.scratches[kernel];
            let (tensor, (place, len)) = match operand {
                Operand::Scratch(at) => return workspace.values.part(scratch.start + at, scratch.len() - at),
                Operand::Tensor(tensor) => (tensor, &self.tensors[tensor]),
            };
            let (rows, offset) = match place {
                Place::Input { port, offset } => (ports.inputs[*port as usize], *offset),
                Place::Output(port) => (ports.outputs[*port as usize].as_deref(), 0),
                Place::Sum { offset } => (shared.sums.as_deref(), *offset),
                Place::Weight(index) => (shared.weights.get(*index).map(|rows| &**rows), 0),
                Place::Table(_) => (self.tables.get(&tensor), 0),
                Place::Workspace { offset } => (Some(&workspace.values), *offset),
            };
            rows.ok_or_else(misfit)?.holding(batch, 0)?.part(offset, *len)
        };
        let command = |step: &Loaded| match step {
            Loaded::Kernels { function, blocks, members } => {
                let args = members.iter().flat_map(|own| own.step.iter().map(|&arg| resolve(own.kernel, arg)));
                let args: Vec<Rows> = args.try_collect()?;
                let launch = driver::Launch::new(*function, *blocks, batch).rows(args.iter().map(Some));
                Ok(Command::Launch(launch.rows([Some(&workspace.tickets), mask])))
            }
            Loaded::Product(Of { kernel, step: product }) => {
                let operands = [Operand::Tensor(product.weights), product.input, product.to];
                let [weights, input, to] = operands.map(|operand| resolve(*kernel, operand));
                gemm(product, [weights?, input?, to?], batch).map(Command::Gemm)
            }
        };
        let steps = match pass {
            Pass::Stretch(index) => &self.steps[self.stretches.get(index).ok_or_else(misfit)?.0.clone()],
            whole => whole.of(&self.steps, self.forward_steps),
        };
        steps.iter().map(command).collect()
    }
}

/// Each distinct source is built once, in parallel.
fn load(gpu: &Gpu, launches: &[Launch]) -> Result<Vec<Loaded>> {
    if launches.iter().any(|launch| matches!(launch, Launch::Product(_))) {
        gpu.driver().expect_products()?;
    }
    let source = |launch: &Launch| match launch {
        Launch::Kernels(group) => (group.source(), group.threads()),
        Launch::Product(_) => Default::default(),
    };
    let sources = launches.iter().map(source).collect_vec();
    let distinct = sources.iter().filter(|(text, _)| !text.is_empty()).unique().collect_vec();
    let functions =
        distinct.par_iter().with_max_len(1).map(|(text, threads)| Ok((text, gpu.load(text, "run", *threads)?)));
    let functions: HashMap<_, _> = functions.collect::<Result<_>>()?;
    let loaded = izip!(launches, &sources).map(|(launch, (text, _))| match launch {
        Launch::Kernels(group) => {
            let with_scratch = |args: &[Operand]| [args, &[Operand::Scratch(0)]].concat();
            let members = group.members().map(|own| Of { kernel: own.kernel, step: with_scratch(&own.step.args) });
            Loaded::Kernels { function: functions[text], blocks: group.blocks(), members: members.collect() }
        }
        &Launch::Product(Of { kernel, step }) => Loaded::Product(Of { kernel, step }),
    });
    Ok(loaded.collect())
}

/// cuBLAS is column-major, so it sees the weights transposed, and each sample's row as a column.
fn gemm(product: &Product, [weights, input, to]: [Rows; 3], batch: usize) -> Result<Gemm> {
    let Product { inputs, outputs, kind, allows_tf32, .. } = *product;
    let narrow = |size: usize| {
        i32::try_from(size)
            .map_err(|_| Error::Limit("one sample's memory is too large for cuBLAS: use a smaller grid".into()))
    };
    let matrix = |rows: Rows, leading: usize, is_transposed: bool| -> Result<Matrix> {
        Ok(Matrix { rows, leading: narrow(leading)?, is_transposed })
    };
    let samples = |rows: Rows, is_transposed: bool| {
        let leading = if batch == 1 { rows.len() } else { rows.stride };
        matrix(rows, leading, is_transposed)
    };
    let (matrices, sizes) = match kind {
        ProductKind::Gradient => {
            ([samples(input, false)?, samples(to, true)?, matrix(weights, inputs, false)?], [inputs, outputs, batch])
        }
        ProductKind::Linear => {
            ([matrix(weights, inputs, true)?, samples(input, false)?, samples(to, false)?], [outputs, batch, inputs])
        }
        ProductKind::Transposed => {
            ([matrix(weights, outputs, false)?, samples(input, false)?, samples(to, false)?], [outputs, batch, inputs])
        }
    };
    let [m, n, k] = sizes.map(narrow);
    Ok(Gemm { matrices, sizes: [m?, n?, k?], accumulates: kind == ProductKind::Gradient, allows_tf32 })
}
