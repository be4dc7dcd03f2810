//! Convolutions and linear layers.

use itertools::{Itertools, izip};

use super::declare::Request;
use super::interpreter::{Eval, Evaluated, Invocation, Reported};
use super::value::{Arg, Kind, Value};
use crate::base::diagnostic::GridNeed;
use crate::base::domain::Boundary;
use crate::base::text::{alternatives, count, grouped};
use crate::graph::ir::Ir;
use crate::graph::op::{Binary, Conv, ConvAxis, Op, Padding};
use crate::graph::shape::{CHANNEL, SPACE, Shape, TIME};
use crate::graph::spectral::{Modes, Route};
use crate::graph::weights::{Depends, Init, Owner, Weight};
use crate::lang::syntax::Span;

pub const MAX_CHANNELS: usize = 1 << 24;
const MAX_KERNEL: usize = 255;
const MAX_STRIDE: usize = 64;
const MAX_DILATION: usize = 4096;
/// Modes times cells along an axis, which sets the size of its transform's matrix.
const MAX_WAVE_VALUES: usize = 1 << 21;

impl Eval<'_> {
    /// `conv`, `conv_transpose` and `linear`.
    pub fn convolution(&mut self, call: &Invocation) -> Evaluated {
        let ((x, input), out) = (self.tensor_arg(&call["x"])?, self.size(&call["out"], 1..=MAX_CHANNELS)?);
        let conv = if call.callee == "linear" { Conv::LINEAR } else { self.geometry(call, input, out)? };
        let output = self.output_shape(call, &conv, input)?.with(CHANNEL, out);
        let has_bias = self.flag(&call["bias"])?;

        let sides = if conv.transposed { [input.channels(), out] } else { [out, input.channels()] };
        let kernel_axes = if call.callee == "linear" { 0 } else { self.domain.rank() };
        let kernel = conv.axes[3 - kernel_axes..].iter().map(|axis| axis.kernel);
        let shape = [sides[0], sides[1] / conv.groups].into_iter().chain(kernel).collect_vec();
        let sizes = ["x", "out", "kernel", "groups"].into_iter().filter_map(|name| call.get(name));
        let by_rank = if conv.taps() > 1 { Depends::Rank } else { Depends::Nothing };
        let depends = sizes.map(|size| size.value.depends).fold(by_rank, Depends::max);

        let (name, before, fan_in) = (self.layer_name(call), self.declared(), shape[1] * conv.taps());
        let init = self.initial_value(call)?;
        let request = Request { name: name.clone(), shape, kernel_axes, depends, fan_in, init: init.map(Init::All) };
        let weights = self.declare(request, &call["weights"])?;
        let mut node = match self.bounded_stencil(&conv, x, weights) {
            Some(stencil) => self.apply_stencil(&stencil, x),
            None => {
                let reaching = (0..).zip(&conv.axes[3 - self.domain.rank()..]).filter(|(_, axis)| axis.kernel > 1);
                let is_even = |axis: &ConvAxis| axis.padding != Padding::Zero || axis.overhang() == 0;
                self.note_reach(call.span, reaching.map(|(index, axis)| (index, is_even(axis))));
                self.graph.push(Op::Conv(conv), output, &[x, weights], &name)
            }
        };
        // `linear` has a bias by default, but fixed weights are the whole layer.
        let is_fixed = matches!(call["weights"].value.kind, Kind::List(_));
        if has_bias && is_fixed && call.callee != "linear" {
            return Err(self.fail(
                call["bias"].span,
                "a layer with fixed weights has no bias",
                "add a number to its result",
            ));
        } else if has_bias && !is_fixed {
            let request = Request::vector(format!("{name}.bias").into(), out, call["out"].value.depends, fan_in);
            let bias = self.declare(Request { init: init.map(|_| Init::All(0.0)), ..request }, &call["weights"])?;
            node = self.graph.push(Op::Binary(Binary::Add), output, &[node, bias], &name);
        }
        self.record(call, name, node, before, Op::Conv(conv).flops(input, output));
        Ok(Value { kind: Kind::Tensor(node), depends: call["out"].value.depends })
    }

    pub fn spectral_convolution(&mut self, call: &Invocation) -> Evaluated {
        let ((x, input), out) = (self.tensor_arg(&call["x"])?, self.size(&call["out"], 1..=MAX_CHANNELS)?);
        let (rank, mut axes) = (self.domain.rank(), vec![]);
        for (modes, &cells) in self.per_axis(&call["modes"])?.iter().zip(&input.grid()[3 - rank..]) {
            let modes = self.size(modes, 1..=MAX_WAVE_VALUES)?;
            if modes * cells > MAX_WAVE_VALUES {
                let message = format!(
                    "{modes} modes on {cells} cells are past the limit of {} for their product",
                    grouped(MAX_WAVE_VALUES)
                );
                return Err(self.fail(call["modes"].span, message, "keep fewer modes"));
            }
            self.spend(modes * cells / 64, call.span)?;
            axes.push(Modes::new(modes, cells, axes.len() + 1 == rank));
        }
        self.note_reach(call.span, (0..rank).map(|axis| (axis, false)));
        let (name, before) = (self.layer_name(call), self.declared());
        let request = Request {
            name: name.clone(),
            shape: [out, 2, input.channels()].into_iter().chain(axes.iter().map(|axis| axis.count)).collect(),
            kernel_axes: 0,
            depends: ["x", "out", "modes"]
                .map(|size| call[size].value.depends)
                .into_iter()
                .fold(Depends::Rank, Depends::max),
            fan_in: input.channels(),
            init: self.initial_value(call)?.map(Init::All),
        };
        let weights = self.declare(request, &call["weights"])?;
        self.spend(50 * input.frames(), call.span)?;
        let (graph, mut flops) = (&mut self.graph, 0);
        let frames = (0..input.frames()).map(|frame| {
            let frame = graph.slice(x, TIME, frame, 1);
            let result = Route::faster(&axes).convolve(graph, frame, weights, out, &axes, &name);
            let steps =
                std::iter::successors(Some(result), |&step| Some(graph.inputs(step)[0]).filter(|&from| from != frame));
            let work = |step| graph.node(step).op.flops(graph.shape(graph.inputs(step)[0]), graph.shape(step));
            flops += steps.map(work).sum::<u64>();
            result
        });
        let frames = frames.collect_vec();
        let node = self.graph.concat(&frames, TIME);
        self.record(call, name, node, before, flops);
        Ok(Value { kind: Kind::Tensor(node), depends: call["out"].value.depends })
    }

    fn initial_value(&mut self, call: &Invocation) -> Evaluated<Option<f32>> {
        call.get("init").filter(|init| !init.value.is_auto()).map(|init| Ok(self.number(init)? as f32)).transpose()
    }

    fn geometry(&mut self, call: &Invocation, input: Shape, out: usize) -> Evaluated<Conv> {
        let groups = self.groups(&call["groups"], &[("input", input.channels()), ("output", out)])?;
        let transposed = call.callee == "conv_transpose";
        let mut axes = [ConvAxis::POINT; 3];
        let [kernels, strides, dilations, paddings] =
            ["kernel", "stride", "dilation", "padding"].map(|name| self.per_axis(&call[name]));
        let domain = self.domain;
        for (axis, boundary, kernel, stride, dilation, padding) in
            izip!(&mut axes[3 - domain.rank()..], &domain.boundary, kernels?, strides?, dilations?, paddings?)
        {
            let natural = if *boundary == Boundary::Periodic { Padding::Wrap } else { Padding::Reflect };
            let paddings = [
                ("wrap", Padding::Wrap),
                ("reflect", Padding::Reflect),
                ("mirror", Padding::Mirror),
                ("edge", Padding::Edge),
                ("zero", Padding::Zero),
                ("auto", natural),
            ];
            let (kernel, stride) = (self.size(&kernel, 1..=MAX_KERNEL)?, self.size(&stride, 1..=MAX_STRIDE)?);
            let (dilation, padding) = (self.size(&dilation, 1..=MAX_DILATION)?, self.word(&padding, &paddings)?);
            *axis = ConvAxis::centred(kernel, stride, if kernel == 1 { 1 } else { dilation }, padding);
            // One cell deep the two are the same, and kernels find the edge with less arithmetic.
            let window = if transposed { axis.transposed_window() } else { *axis };
            if padding == Padding::Mirror && window.overhang() <= 1 {
                axis.padding = Padding::Edge;
            }
        }
        Ok(Conv { groups, transposed, axes })
    }

    /// A number of groups that divides each of the named counts of channels.
    pub fn groups(&mut self, arg: &Arg, sides: &[(&str, usize)]) -> Evaluated<usize> {
        let groups = self.size(arg, 1..=MAX_CHANNELS)?;
        let Some((side, channels)) = sides.iter().find(|(_, channels)| !channels.is_multiple_of(groups)) else {
            return Ok(groups);
        };
        let divisors =
            (1..=*channels.min(&4096)).filter(|&n| sides.iter().all(|(_, channels)| channels.is_multiple_of(n)));
        let hint = format!("use {} {}, or a multiple of {groups} channels", alternatives(divisors.take(10)), arg.name);
        let message = format!("{groups} {} do not divide {}", arg.name, count(*channels, &format!("{side} channel")));
        Err(self.fail(arg.span, message, hint))
    }

    fn output_shape(&mut self, call: &Invocation, conv: &Conv, input: Shape) -> Evaluated<Shape> {
        let mut output = input;
        for (axis, geometry) in (SPACE..).zip(conv.axes).skip(3 - self.domain.rank()) {
            let (len, stride) = (input[axis], geometry.stride);
            let overhang = if conv.transposed { geometry.transposed_window() } else { geometry }.overhang();
            if !conv.transposed && !len.is_multiple_of(stride) {
                let problem = format!("a stride of {stride} does not divide its {}", count(len, "cell"));
                return Err(self.misfit(call.span, input, axis, &problem, [stride, 1]));
            } else if geometry.padding == Padding::Reflect && overhang >= len {
                let problem = format!("reflecting at a wall takes {}, and it has {len}", count(overhang + 1, "cell"));
                return Err(self.misfit(call.span, input, axis, &problem, [1, overhang + 1]));
            }
            output[axis] = if conv.transposed { len * stride } else { len / stride };
        }
        Ok(output)
    }

    /// Reports that a layer does not fit a space axis of its `input`. `need` is what must divide its cells, and their least number.
    pub fn misfit(&mut self, span: Span, input: Shape, axis: usize, problem: &str, need: [usize; 2]) -> Reported {
        let space = axis + self.domain.rank() - 5;
        let [multiple, least] = need.map(|cells| cells * (self.domain.grid[space] / input[axis]).max(1));
        let grid = self.domain.grid.iter().join("x");
        let message = format!("a grid of {grid} does not fit this layer: along axis {space}, {problem}");
        let reported = self.fail(span, message, "use another grid, or fewer strides");
        if let Some(fault) = self.faults.last_mut() {
            fault.grid = Some(Box::new(GridNeed { axis: space, multiple, least }));
        }
        reported
    }

    /// `scale * (Σ field * its column + bias)`, as one product with no bias of its own, so that it
    /// folds into a convolution after it whatever that one's padding.
    pub fn field_linear(&mut self, call: &Invocation) -> Evaluated {
        let ((x, input), out) = (self.tensor_arg(&call["x"])?, self.size(&call["out"], 1..=MAX_CHANNELS)?);
        let (scale, fields) = (self.number(&call["scale"])? as f32, self.domain.fields);
        if input.channels() != fields {
            let message = format!(
                "this has {}, not one for each of {}",
                count(input.channels(), "channel"),
                count(fields, "field")
            );
            return Err(self.fail(call.span, message, "embed the fields first, or use `linear`"));
        }
        let (name, before) = (self.layer_name(call), self.declared());
        // After scaling, the columns start as a linear layer's would.
        let init = Init::Uniform(1.0 / (scale.abs().max(1.0) * (fields as f32).sqrt()));
        let columns = (0..fields).map(|field| (name.to_string(), Owner::Field(field)));
        let bias = (format!("{name}.bias"), Owner::Systems(call["out"].value.depends));
        let columns = columns.chain([bias]).map(|(name, owner)| {
            self.store(Weight { name, shape: vec![out], owner, init: init.clone(), learned: true }, call.span)
        });
        let columns: Vec<_> = columns.try_collect()?;
        let weights = self.graph.concat(&columns, CHANNEL);
        let weights = self.graph.scale(weights, scale);
        let one = self.graph.number(1.0);
        let ones = self.graph.broadcast(one, input.with(CHANNEL, 1));
        let extended = self.graph.concat(&[x, ones], CHANNEL);
        let (op, output) = (Op::Conv(Conv { transposed: true, ..Conv::LINEAR }), input.with(CHANNEL, out));
        let flops = op.flops(input, output);
        let node = self.graph.push(op, output, &[extended, weights], &name);
        self.record(call, name, node, before, flops);
        Ok(Value { kind: Kind::Tensor(node), depends: call["out"].value.depends })
    }
}
