//! A plan's launches, loaded, and the commands that run them on a batch.

use std::collections::HashMap;

use itertools::Itertools;
use rayon::prelude::*;

use super::driver::{Command, Function, Gemm, Launch, Matrix};
use super::emit::{Operand, Product, ProductKind, Step, Sums, launches};
use super::gpu::misfit;
use super::library::AddParts;
use super::{Gpu, Rows};
use crate::backend::Pass;
use crate::graph::plan::{Place, Plan, TensorId};
use crate::{Error, Result};

pub struct Program {
    gpu: Gpu,
    steps: Vec<(Step, Option<Function>)>,
    forward_steps: usize,
    /// Each tensor's place and length.
    tensors: Vec<(Place, usize)>,
    tables: HashMap<TensorId, Rows>,
    add_parts: AddParts,
    workspace: usize,
    scratch: usize,
}

/// The memory for one run of a batch.
pub struct Workspace {
    values: Rows,
    scratch: Rows,
    tickets: Rows,
}

/// A batch's buffers, by the slots that `graph` names.
#[derive(Clone, Copy, Default)]
pub struct Bindings<'a> {
    pub inputs: [Option<&'a Rows>; crate::graph::INPUTS],
    pub outputs: [Option<&'a Rows>; 2],
    pub weights: &'a [Rows],
    /// One row for all samples, if the program is for [`Sums::OfTheBatch`].
    pub sums: Option<&'a Rows>,
    /// Samples whose word here is 0 are left alone.
    pub mask: Option<&'a Rows>,
}

impl<'a> Bindings<'a> {
    pub fn reading(mut self, slot: usize, rows: &'a Rows) -> Bindings<'a> {
        self.inputs[slot] = Some(rows);
        self
    }

    pub fn writing(mut self, slot: usize, rows: &'a Rows) -> Bindings<'a> {
        self.outputs[slot] = Some(rows);
        self
    }
}

impl Program {
    pub fn new(gpu: &Gpu, plan: &Plan, sums: Sums) -> Result<Program> {
        let each: Vec<_> = plan.kernels.iter().map(|kernel| launches(plan, kernel, sums)).try_collect()?;
        let forward_steps = each[..plan.forward_kernels()].iter().map(|launches| launches.steps.len()).sum();
        let scratch = each.iter().map(|launches| launches.scratch).max().unwrap_or(0);
        let steps = each.into_iter().flat_map(|launches| launches.steps).collect_vec();
        let units = steps.iter().filter_map(|step| if let Step::Kernel(unit) = step { Some(unit) } else { None });
        // Each distinct kernel is built once, in parallel. The loads after that find it loaded.
        let distinct = units.unique_by(|unit| &unit.text).collect_vec();
        distinct.par_iter().with_max_len(1).try_for_each(|unit| gpu.load(&unit.text, "run", unit.threads).map(drop))?;
        let loaded = steps.into_iter().map(|step| {
            let function =
                if let Step::Kernel(unit) = &step { Some(gpu.load(&unit.text, "run", unit.threads)?) } else { None };
            Ok((step, function))
        });
        let tables = plan.tensors.iter().enumerate().filter_map(|(id, tensor)| {
            let Place::Table(table) = &tensor.place else { return None };
            Some(gpu.constant(&table.iter().map(|value| value.get()).collect_vec()).map(|rows| (id, rows)))
        });
        Ok(Program {
            gpu: gpu.clone(),
            steps: loaded.collect::<Result<_>>()?,
            tensors: plan.tensors.iter().map(|tensor| (tensor.place.clone(), tensor.shape.len())).collect(),
            tables: tables.try_collect()?,
            add_parts: AddParts::new(gpu)?,
            workspace: plan.workspace,
            forward_steps,
            scratch,
        })
    }

    pub fn workspace(&self, batch: usize) -> Result<Workspace> {
        let (values, scratch) = (self.gpu.rows(batch, self.workspace)?, self.gpu.rows(batch, self.scratch)?);
        Ok(Workspace { values, scratch, tickets: self.gpu.zeros(batch, 1)? })
    }

    /// Checks each buffer against the shapes that the kernels were made for.
    pub fn commands(&self, pass: Pass, bindings: Bindings, workspace: &Workspace) -> Result<Vec<Command>> {
        let (batch, scratch) = (workspace.values.count(), workspace.scratch.holding(1, self.scratch)?);
        let mask = bindings.mask.map(|mask| mask.holding(batch, 1)).transpose()?;
        let resolve = |operand: Operand| {
            let (tensor, (place, len)) = match operand {
                Operand::Scratch(offset) => return scratch.part(offset, scratch.len() - offset),
                Operand::Tensor(tensor) => (tensor, &self.tensors[tensor]),
            };
            let (rows, offset) = match place {
                Place::Input(port) => (bindings.inputs[port.slot], port.offset),
                Place::Output(port) => (bindings.outputs[port.slot], port.offset),
                Place::Sum { offset } => (bindings.sums, *offset),
                Place::Weight(index) => (bindings.weights.get(*index), 0),
                Place::Table(_) => (self.tables.get(&tensor), 0),
                Place::Workspace { offset } => (Some(&workspace.values), *offset),
            };
            rows.ok_or_else(misfit)?.holding(batch, 0)?.part(offset, *len)
        };
        let mut commands = vec![];
        for (step, function) in pass.of(&self.steps, self.forward_steps) {
            match *step {
                Step::Kernel(ref unit) => {
                    let args: Vec<Rows> = unit.args.iter().map(|&arg| resolve(arg)).try_collect()?;
                    let launch =
                        Launch::new(function.ok_or_else(misfit)?, unit.blocks, batch).rows(args.iter().map(Some));
                    commands.push(Command::Launch(launch.rows([Some(scratch), Some(&workspace.tickets), mask])));
                }
                Step::Product(ref product) => {
                    let [weights, input, to] =
                        [Operand::Tensor(product.weights), product.input, product.to].map(resolve);
                    commands.extend(gemms(product, [weights?, input?, to?], batch)?.into_iter().map(Command::Gemm));
                }
                Step::AddParts { at, parts, to } => {
                    let (from, accumulates) =
                        (resolve(Operand::Scratch(at))?, matches!(self.tensors[to].0, Place::Sum { .. }));
                    commands.push(self.add_parts.command(
                        &resolve(Operand::Tensor(to))?,
                        (&from, parts),
                        mask,
                        accumulates,
                    )?);
                }
            }
        }
        Ok(commands)
    }
}

/// cuBLAS is column-major, so it sees each of our tensors transposed.
fn gemms(product: &Product, [weights, input, to]: [Rows; 3], batch: usize) -> Result<Vec<Gemm>> {
    let (Product { sizes: [inputs, outputs, positions], kind, .. }, narrow) = (*product, |size: usize| {
        i32::try_from(size)
            .map_err(|_| Error::Limit("one sample's memory is too large for cuBLAS: use a smaller grid".into()))
    });
    let matrix = |rows: &Rows, leading: usize, is_transposed: bool| -> Result<Matrix> {
        Ok(Matrix { rows: rows.clone(), leading: narrow(leading)?, stride: rows.stride as i64, is_transposed })
    };
    let gemm = |matrices, [m, n, k, count]: [usize; 4]| {
        Ok(Gemm {
            matrices,
            sizes: [narrow(m)?, narrow(n)?, narrow(k)?, narrow(count)?],
            accumulates: kind == ProductKind::Gradient,
        })
    };
    let (is_transposed, leading) =
        (kind == ProductKind::Transposed, if kind == ProductKind::Transposed { outputs } else { inputs });
    // At a single position the samples are the columns of one matrix, so the weights are read once.
    let as_columns = positions == 1 && input.stride > 0 && to.stride > 0;
    match (kind, as_columns) {
        (ProductKind::Gradient, true) => Ok(vec![gemm(
            [matrix(&input, input.stride, false)?, matrix(&to, to.stride, true)?, matrix(&weights, inputs, false)?],
            [inputs, outputs, batch, 1],
        )?]),
        // The products of a batch must not overlap, so samples add to the sums in turn.
        (ProductKind::Gradient, false) => (0..batch)
            .map(|sample| {
                let [input, to] = [&input, &to].map(|rows| rows.sample(sample));
                gemm(
                    [
                        matrix(&input, positions, true)?,
                        matrix(&to, positions, false)?,
                        matrix(&weights, inputs, false)?,
                    ],
                    [inputs, outputs, positions, 1],
                )
            })
            .collect(),
        (_, true) => Ok(vec![gemm(
            [
                matrix(&weights, leading, !is_transposed)?,
                matrix(&input, input.stride, false)?,
                matrix(&to, to.stride, false)?,
            ],
            [outputs, batch, inputs, 1],
        )?]),
        (_, false) => Ok(vec![gemm(
            [
                matrix(&input, positions, false)?,
                matrix(&weights, leading, is_transposed)?,
                matrix(&to, positions, false)?,
            ],
            [positions, outputs, inputs, batch],
        )?]),
    }
}
