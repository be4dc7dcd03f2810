//! Attention, along an axis or in windows.

use itertools::izip;

use super::declare::Request;
use super::interpreter::{Eval, Evaluated, Invocation};
use super::layers::tensor_like;
use super::value::{Arg, Kind};
use crate::base::text::{count, grouped};
use crate::graph::ir::{Ir, NodeId};
use crate::graph::op::{Among, Attention, Number, Op, Windows};
use crate::graph::rearrange::Rearrangement;
use crate::graph::shape::{CHANNEL, SPACE, Shape};
use crate::graph::weights::Init;

const MAX_BUCKETS: usize = 1024;
const MAX_ATTENTION_LENGTH: usize = 1 << 16;
const MAX_WINDOW_CELLS: usize = 1024;

impl Eval<'_> {
    /// The queries, keys and values, their shape, and the number of heads.
    fn attention_inputs(&mut self, call: &Invocation) -> Evaluated<(Vec<NodeId>, Shape, usize)> {
        let (queries, shape) = self.tensor_arg(&call["queries"])?;
        let mut inputs = vec![queries];
        for operand in [&call["keys"], &call["values"]] {
            let (node, other) = self.tensor_arg(operand)?;
            if other != shape {
                let message = format!(
                    "the {} have {}, but the queries have {}",
                    operand.name,
                    self.describe(other),
                    self.describe(shape)
                );
                return Err(self.fail(operand.span, message, "give all three the same shape"));
            }
            inputs.push(node);
        }
        Ok((inputs, shape, self.groups(&call["heads"], &[("input", shape.channels())])?))
    }

    pub fn attend(&mut self, call: &Invocation) -> Evaluated {
        let (mut inputs, shape, heads) = self.attention_inputs(call)?;
        let buckets = self.size(&call["buckets"], 0..=MAX_BUCKETS)?;
        if !buckets.is_multiple_of(4) {
            return self.mistyped(
                &call["buckets"],
                "a multiple of 4",
                "32 is usual, and 0 leaves out the bias by position",
            );
        }
        let axis = match self.axes(&call["along"])?[..] {
            [] => None,
            [axis] if shape[axis] > MAX_ATTENTION_LENGTH => {
                let message =
                    format!("attention along {} positions is past the limit of {MAX_ATTENTION_LENGTH}", shape[axis]);
                return Err(self.fail(call.span, message, "shorten the axis with a strided `conv` first"));
            }
            [axis] if axis != CHANNEL => Some(axis),
            _ => {
                return self.mistyped(
                    &call["along"],
                    "`time` or one space axis",
                    "write `space[0]` for the first of them",
                );
            }
        };
        let (name, before) = (self.layer_name(call), self.declared());
        if buckets > 0 {
            let depends = call["heads"].value.depends.max(call["buckets"].value.depends);
            let request = Request {
                shape: vec![buckets, heads],
                init: Some(Init::Normal),
                ..Request::vector(name.clone(), 0, depends, 1)
            };
            inputs.push(self.declare(request, &call["weights"])?);
        }
        let op = axis.map(|axis| Op::Attention(Attention { among: Among::Lines(axis), heads, buckets }));
        let flops = op.as_ref().map_or(0, |op| op.flops(shape, shape));
        let node = op.map_or(inputs[2], |op| self.graph.push(op, shape, &inputs, &name));
        self.record(call, name, node, before, flops);
        Ok(tensor_like(&call["values"], node))
    }

    pub fn attend_windows(&mut self, call: &Invocation) -> Evaluated {
        let (mut inputs, shape, heads) = self.attention_inputs(call)?;
        let windows = self.tiling_windows(call, shape)?;
        let mut buckets = 0;
        if call["bias"].value.kind != Kind::Word("none") {
            inputs.push(self.bias_table(&call["bias"], windows.offsets().with(CHANNEL, heads))?);
            buckets = windows.offsets().cells();
        }
        let op = Op::Attention(Attention { among: Among::Windows(windows), heads, buckets });
        let (name, flops) = (self.layer_name(call), op.flops(shape, shape));
        let node = self.graph.push(op, shape, &inputs, &name);
        self.record(call, name, node, self.declared(), flops);
        Ok(tensor_like(&call["values"], node))
    }

    pub fn window_offsets(&mut self, call: &Invocation) -> Evaluated {
        let (shape, rank) = (self.window(&call["window"])?.offsets(), self.domain.rank());
        let [_, len, after] = shape.around(5 - rank + self.size(&call["a"], 0..=rank - 1)?);
        self.spend(shape.cells() / 64, call.span)?;
        let offsets = (0..shape.cells()).map(|cell| Number::new((cell / after % len) as f32 - (len / 2) as f32));
        Ok(Kind::Tensor(self.graph.push(Op::Table(offsets.collect()), shape, &[], &"offsets".into())).into())
    }

    fn window(&mut self, window: &Arg) -> Evaluated<Windows> {
        let mut windows = Windows::CELL;
        for (size, given) in izip!(&mut windows.size[3 - self.domain.rank()..], self.per_axis(window)?) {
            *size = self.size(&given, 1..=MAX_WINDOW_CELLS)?;
        }
        if windows.cells() > MAX_WINDOW_CELLS {
            let [cells, most] = [windows.cells(), MAX_WINDOW_CELLS].map(grouped);
            let message = format!("a window of {cells} cells is past the limit of {most}");
            return Err(self.fail(window.span, message, "make it shorter along each axis"));
        }
        Ok(windows)
    }

    fn tiling_windows(&mut self, call: &Invocation, shape: Shape) -> Evaluated<Windows> {
        let mut windows = self.window(&call["window"])?;
        let axes = 3 - self.domain.rank()..3;
        for (axis, shift, wraps) in izip!(axes, self.per_axis(&call["shift"])?, self.per_axis(&call["wraps"])?) {
            let (size, len) = (windows.size[axis], shape.grid()[axis]);
            if !len.is_multiple_of(size) {
                let problem = format!("a window of {size} does not divide its {}", count(len, "cell"));
                return Err(self.misfit(call.span, shape, SPACE + axis, &problem, [size, 1]));
            }
            windows.shift[axis] = self.size(&shift, 0..=size - 1)?;
            windows.cut[axis] = !self.flag(&wraps)? && windows.shift[axis] > 0;
        }
        Ok(windows)
    }

    /// A tensor that stretches to `shape`, as the `[bucket, head]` table of [`Op::Attention`].
    fn bias_table(&mut self, bias: &Arg, shape: Shape) -> Evaluated<NodeId> {
        let (node, given) = self.tensor_arg(bias)?;
        if (0..5).any(|axis| ![1, shape[axis]].contains(&given[axis])) {
            let message = format!("the bias has {}, but it needs {}", self.describe(given), self.describe(shape));
            return Err(self.fail(bias.span, message, "compute a channel for each head from `window_offsets`"));
        }
        let whole = self.graph.broadcast(node, shape);
        Ok(self.graph.rearrange(whole, Rearrangement::channels_last(shape)))
    }
}
