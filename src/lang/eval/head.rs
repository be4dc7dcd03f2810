//! The last layer of a head, derived from the operator's layout.

use std::sync::Arc;

use itertools::Itertools;

use super::declare::Request;
use super::interpreter::{Eval, Evaluated, Invocation, Part};
use super::value::{Arg, Kind, Value};
use crate::graph::ir::{Ir, NodeId};
use crate::graph::op::{Binary, Contract, Conv, Op, Statistic, Unary};
use crate::graph::shape::{CHANNEL, Shape};
use crate::graph::weights::{Depends, Init, Layout, Owner, Slice, Weight};

impl Eval<'_> {
    /// A linear layer to each slice of θ. Systems share it as far as they share that slice's shape.
    pub fn theta(&mut self, call: &Invocation) -> Evaluated {
        let (x, input) = self.tensor_arg(&call["x"])?;
        if self.part != Part::Head {
            return Err(self.fail(
                call.span,
                "`theta` belongs at the end of the head",
                "write `head(token) { token |> theta }`",
            ));
        } else if input.positions() > 1 {
            let message = format!("`theta` takes one token, but this has {}", self.describe(input));
            return Err(self.fail(call.span, message, "end the hypernetwork with `mean(time, space)`"));
        } else if self.layout.0.is_empty() {
            return Err(self.fail(call.span, "the operator takes no θ", "remove the hypernetwork and the head"));
        }
        let bound = self.non_negative(&call["bound"])? as f32;
        if self
            .layout
            .0
            .iter()
            .any(|slice| bound > 0.0 && slice.start.is_some_and(|start| start.abs() >= bound * slice.bound))
        {
            return self.mistyped(
                &call["bound"],
                "above 1, or 0",
                "a layer of the operator has an `init` that lies beyond it",
            );
        }
        let (name, before, fan_in) = (self.layer_name(call), self.declared(), input.channels());
        let learned = Arg { name: "weights", value: Kind::Word("learned").into(), span: call.span };
        let (is_low_rank, mut parts, mut flops) = (self.flag(&call["low_rank"])?, vec![], 0);
        for slice in self.layout.0.clone() {
            let (name, len): (Arc<str>, _) = (format!("{name}.{}", slice.name).into(), slice.range().len());
            let depends = slice.depends.max(call["x"].value.depends);
            let [weights_init, bias_init] = initial(&self.layout, &slice, bound, fan_in);
            // A slice may itself be called `x.bias`, so these take endings that no slice has.
            let declare = |eval: &mut Self, ending: &str, shape: Vec<usize>, init| {
                let request = Request::vector(format!("{name}:{ending}").into(), 0, depends, fan_in);
                eval.declare(Request { shape, init, ..request }, &learned)
            };
            let (rows, columns) = (slice.shape[0], len / slice.shape[0]);
            let product = if is_low_rank && rows + columns < len {
                // With rows of variance 1, the product starts as large as the dense layer's would.
                let left = declare(self, "rows", vec![rows, fan_in], Some(Init::Uniform(3f32.sqrt())))?;
                let right = declare(self, "columns", vec![fan_in, columns], weights_init)?;
                let sizes = [fan_in, columns, rows];
                let scaled =
                    self.graph.contract(Contract::new(&sizes[..2], [&[0], &[0, 1], &[0, 1]]), [x, right], &name);
                self.graph.contract(Contract::new(&sizes, [&[2, 0], &[0, 1], &[2, 1]]), [left, scaled], &name)
            } else {
                let weights = declare(self, "weight", vec![len, fan_in], weights_init)?;
                self.graph.push(Op::Conv(Conv::LINEAR), Shape::vector(len), &[x, weights], &name)
            };
            let bias = declare(self, "bias", vec![len], bias_init)?;
            parts.push(self.graph.binary(Binary::Add, bias, product));
            flops += self.graph.node(product).op.flops(input, Shape::vector(len));
        }
        let raw = self.graph.concat(&parts, CHANNEL);
        self.record(call, name.clone(), raw, before, flops);
        let theta = if bound == 0.0 { raw } else { self.bounded(call, &name, raw, bound)? };
        Ok(Value { kind: Kind::Tensor(theta), depends: Depends::System })
    }

    /// `bound * N * tanh(raw / (bound * rms N))`, where N is each weight's initial bound.
    /// N is stored with the model, because imported models bring their own.
    fn bounded(&mut self, call: &Invocation, name: &str, raw: NodeId, bound: f32) -> Evaluated<NodeId> {
        let init = Init::Runs(self.layout.0.iter().map(|slice| (slice.range().len(), slice.bound)).collect_vec());
        let (name, shape, owner) = (format!("{name}:bound"), vec![self.layout.len()], Owner::Systems(Depends::System));
        let sizes = self.store(Weight { name, shape, owner, init, learned: false }, call.span)?;
        let graph = &mut self.graph;
        let limits = graph.scale(sizes, bound);
        let squares = graph.binary(Binary::Mul, limits, limits);
        let mean_square = graph.derive(Op::Reduce(Statistic::Mean), Shape::SCALAR, &[squares]);
        let rms = graph.unary(Unary::Sqrt, mean_square);
        let scaled = graph.binary(Binary::Div, raw, rms);
        let squashed = graph.unary(Unary::Tanh, scaled);
        Ok(graph.binary(Binary::Mul, limits, squashed))
    }
}

/// How the weights and the bias of the projection to `slice` start. None is as for any linear layer.
fn initial(layout: &Layout, slice: &Slice, bound: f32, fan_in: usize) -> [Option<Init>; 2] {
    match slice.start {
        // The slice starts as a layer of its own would, and the token perturbs it.
        None if bound == 0.0 => {
            [slice.bound / (fan_in as f32).sqrt(), slice.bound].map(|size| Some(Init::Uniform(size)))
        }
        None => [None, None],
        Some(start) if bound == 0.0 || start == 0.0 => [0.0, start].map(|value| Some(Init::All(value))),
        Some(start) => {
            let squares: f32 = layout.0.iter().map(|slice| slice.range().len() as f32 * slice.bound.powi(2)).sum();
            let raw = bound * (squares / layout.len() as f32).sqrt() * (start / (bound * slice.bound)).atanh();
            [0.0, raw].map(|value| Some(Init::All(value)))
        }
    }
}
