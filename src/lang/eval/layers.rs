//! The builtins, apart from convolutions, attention and the head.

use itertools::Itertools;

use super::convolution::MAX_CHANNELS;
use super::declare::Request;
use super::interpreter::{Eval, Evaluated, Invocation, Part};
use super::value::{Arg, Kind, Value};
use crate::base::domain::Boundary;
use crate::base::text::count;
use crate::graph::Input;
use crate::graph::ir::{Ir, NodeId};
use crate::graph::op::{Binary, Number, Op, Statistic, Unary};
use crate::graph::shape::{CHANNEL, SPACE, Shape, TIME};
use crate::graph::weights::{Depends, Init};

/// A tensor whose channels follow from those of `like`.
pub(super) fn tensor_like(like: &Arg, node: NodeId) -> Value {
    Value { kind: Kind::Tensor(node), depends: like.value.depends }
}

impl Eval<'_> {
    pub fn builtin(&mut self, call: &Invocation) -> Evaluated {
        match call.callee {
            "conv" | "conv_transpose" | "linear" => self.convolution(call),
            "spectral_conv" => self.spectral_convolution(call),
            "field_linear" => self.field_linear(call),
            "theta" => self.theta(call),
            "weight" => self.weight(call),
            "attend" => self.attend(call),
            "attend_windows" => self.attend_windows(call),
            "window_offsets" => self.window_offsets(call),
            "normalize" => self.normalize(call),
            "sum" | "mean" if matches!(call["x"].value.kind, Kind::List(_)) => self.sum_of_list(call),
            "sum" => self.reduce(call, Statistic::Sum),
            "mean" => self.reduce(call, Statistic::Mean),
            "concat" => self.concat(call),
            "slice" => self.slice(call),
            "rearrange" => self.rearrange(call),
            "roll" => self.roll(call),
            "tile" => self.repeat_channels(call, Op::Tile),
            "stretch" => self.repeat_channels(call, Op::Broadcast),
            "fourier" => self.fourier(call),
            "inverse_fourier" => self.inverse_fourier(call),
            "wavenumber" => self.wavenumber(call),
            "band" => self.band(call),
            "weigh" => self.weigh(call),
            "regress" => self.regress(call),
            "candidates" => self.candidates(call),
            "as_partial" => self.as_partial(call),
            "any_of" => self.any_of(call),
            "constants" => self.constant_fields(call),
            "inputs" => self.inputs(call),
            "frame_times" => self.frame_times(call),
            "lead_time" => self.lead_time(call),
            "inside" => self.inside(call),
            "faces" => self.faces(call),
            "drop_path" => self.drop_path(call),
            "channels" => self.measure(&call["x"], &[CHANNEL]),
            "size" => self.axes(&call["along"]).and_then(|axes| self.measure(&call["x"], &axes)),
            "max" => self.binary(Binary::Max, &call["a"], &call["b"], call.span),
            "min" => self.binary(Binary::Min, &call["a"], &call["b"], call.span),
            "difference_weights" => self.difference_weights(call),
            "floor" => self.rounded(f64::floor, &call["x"]),
            "ceil" => self.rounded(f64::ceil, &call["x"]),
            name => match Unary::ALL.into_iter().find(|op| op.name() == name && call.get("x").is_some()) {
                Some(op) => self.unary(op, &call["x"]),
                None => {
                    Err(self.fail(call.span, format!("this discoc has no builtin `{name}`"), "use a newer release"))
                }
            },
        }
    }

    fn measure(&mut self, x: &Arg, axes: &[usize]) -> Evaluated {
        let (_, shape) = self.tensor_arg(x)?;
        let depends = axes.iter().map(|&axis| match axis {
            CHANNEL => x.value.depends,
            TIME => Depends::Nothing,
            _ => Depends::System,
        });
        let len: usize = axes.iter().unique().map(|&axis| shape[axis]).product();
        Ok(Value { kind: Kind::Int(len as i64), depends: depends.max().unwrap_or(Depends::System) })
    }

    fn weight(&mut self, call: &Invocation) -> Evaluated {
        let (len, init) = (self.size(&call["size"], 1..=MAX_CHANNELS)?, self.number(&call["init"])? as f32);
        let (name, before) = (self.layer_name(call), self.declared());
        let request = Request::vector(name.clone(), len, call["size"].value.depends, 1);
        let node = self.declare(Request { init: Some(Init::All(init)), ..request }, &call["weights"])?;
        self.record(call, name, node, before, 0);
        Ok(tensor_like(&call["size"], node))
    }

    /// The input of a reduction, and the shape that is left of it.
    fn reduction(&mut self, call: &Invocation) -> Evaluated<(NodeId, Shape, bool)> {
        let (x, shape) = self.tensor_arg(&call["x"])?;
        if call["axes"].value.entries().is_empty() {
            return Err(self.fail(
                call.span,
                format!("`{}` needs axes", call.callee),
                format!("for example `{}(time, space)`", call.callee),
            ));
        }
        let axes = self.axes(&call["axes"])?;
        let mut reduced = axes.iter().fold(shape, |shape, &axis| shape.with(axis, 1));
        let groups = self.groups(&call["groups"], &[("input", shape.channels())])?;
        if axes.contains(&CHANNEL) {
            reduced[CHANNEL] = groups;
        } else if groups > 1 {
            return Err(self.fail(call["groups"].span, "groups divide the channels", "add `channel` to the axes"));
        }
        Ok((x, reduced, axes.contains(&CHANNEL)))
    }

    fn reduce(&mut self, call: &Invocation, statistic: Statistic) -> Evaluated {
        let (x, reduced, over_channels) = self.reduction(call)?;
        let node = if reduced == self.graph.shape(x) { x } else { self.statistic_inside(statistic, x, reduced) };
        Ok(tensor_like(&call[if over_channels { "groups" } else { "x" }], node))
    }

    fn normalize(&mut self, call: &Invocation) -> Evaluated {
        let (x, reduced, _) = self.reduction(call)?;
        let eps = Number::new(self.non_negative(&call["eps"])? as f32);
        let [mean, scale] = [Statistic::Mean, Statistic::InverseDeviation { eps }]
            .map(|statistic| self.statistic_inside(statistic, x, reduced));
        let centred = self.graph.binary(Binary::Sub, x, mean);
        Ok(tensor_like(&call["x"], self.graph.binary(Binary::Mul, centred, scale)))
    }

    fn sum_of_list(&mut self, call: &Invocation) -> Evaluated {
        let (list, entries) = (&call["x"], call["x"].value.entries());
        if !call["axes"].value.entries().is_empty() || call["groups"].value.kind != Kind::Int(1) {
            return Err(self.fail(call.span, "a list has no axes", format!("write `{}(list)`", call.callee)));
        }
        let mut total = entries.first().cloned().unwrap_or(Kind::Int(0).into());
        for entry in entries.iter().skip(1) {
            self.spend(1, call.span)?;
            total = self.binary(Binary::Add, &list.with(&total), &list.with(entry), call.span)?;
        }
        if call.callee == "mean" {
            total = self.binary(
                Binary::Div,
                &list.with(&total),
                &list.with(&Kind::Int(entries.len() as i64).into()),
                call.span,
            )?;
        }
        // How many tensors were added does not change their channels.
        Ok(if matches!(total.kind, Kind::Tensor(_)) { total } else { total.depending(list.value.depends) })
    }

    fn channel_or_time(&mut self, along: &Arg) -> Evaluated<usize> {
        self.word(along, &[("channel", CHANNEL), ("time", TIME)])
    }

    fn concat(&mut self, call: &Invocation) -> Evaluated {
        let (parts, axis) = (&call["parts"], self.channel_or_time(&call["along"])?);
        let entries = parts.value.entries().iter().flat_map(Value::entries);
        let nodes: Vec<NodeId> = entries.map(|entry| self.tensor(entry, parts.span, "each part")).try_collect()?;
        let shapes = nodes.iter().map(|&node| self.graph.shape(node)).collect_vec();
        let Some(&whole) = shapes.iter().max_by_key(|shape| shape.with(axis, 1).len()) else {
            return Err(self.fail(call.span, "`concat` has nothing to join", "give it tensors, or a list of them"));
        };
        // A part may lack frames or cells altogether, as a weight or a mean does.
        let fits = |shape: Shape| {
            let same_cells = shape.cells() == 1 || shape.grid() == whole.grid();
            same_cells
                && (0..SPACE)
                    .all(|other| other == axis || shape[other] == whole[other] || other == TIME && shape[other] == 1)
        };
        if let Some(&odd) = shapes.iter().find(|&&shape| !fits(shape)) {
            let message = format!("`concat` cannot join {} with {}", self.describe(whole), self.describe(odd));
            return Err(self.fail(
                call.span,
                message,
                "the parts must agree on every other axis; undo each stride with a `conv_transpose`",
            ));
        }
        self.spend(50 * nodes.len(), call.span)?;
        let stretched =
            nodes.iter().zip(shapes).map(|(&node, shape)| self.graph.broadcast(node, whole.with(axis, shape[axis])));
        let stretched = stretched.collect_vec();
        Ok(tensor_like(parts, self.graph.concat(&stretched, axis)))
    }

    fn slice(&mut self, call: &Invocation) -> Evaluated {
        let ((x, shape), axis) = (self.tensor_arg(&call["x"])?, self.channel_or_time(&call["along"])?);
        let len = shape[axis] as i64;
        let bounds = [self.int(&call["from"])?, if call["to"].value.is_auto() { len } else { self.int(&call["to"])? }];
        let [from, to] = bounds.map(|bound| if bound < 0 { bound + len } else { bound });
        if from < 0 || to > len || from >= to {
            let whole = count(shape[axis], if axis == TIME { "frame" } else { "channel" });
            let message = format!("{}..{} is not a slice of {whole}", bounds[0], bounds[1]);
            return Err(self.fail(
                call.span,
                message,
                "`to` is left out of the slice, and a negative bound counts from the end",
            ));
        }
        let node = self.graph.slice(x, axis, from as usize, (to - from) as usize);
        let sizes =
            if axis == CHANNEL { call["from"].value.depends.max(call["to"].value.depends) } else { Depends::Nothing };
        Ok(tensor_like(&call["x"], node).depending(sizes))
    }

    fn repeat_channels(&mut self, call: &Invocation, op: Op) -> Evaluated {
        let ((x, shape), times) = (self.tensor_arg(&call["x"])?, self.size(&call["times"], 1..=MAX_CHANNELS)?);
        let node =
            if times == 1 { x } else { self.graph.derive(op, shape.with(CHANNEL, shape.channels() * times), &[x]) };
        Ok(tensor_like(&call["x"], node).depending(call["times"].value.depends))
    }

    fn drop_path(&mut self, call: &Invocation) -> Evaluated {
        let ((x, _), rate) = (self.tensor_arg(&call["x"])?, self.non_negative(&call["rate"])? as f32);
        if rate >= 1.0 {
            return self.mistyped(&call["rate"], "below 1", "it is the share of samples that skip this branch");
        } else if rate == 0.0 || !self.spec.is_training || self.part == Part::Operator {
            return Ok(call["x"].value.clone());
        }
        let factor = self.graph.push(
            Op::Input { port: Input::Paths, offset: self.paths.len() },
            Shape::SCALAR,
            &[],
            &"kept".into(),
        );
        self.paths.push(rate);
        Ok(tensor_like(&call["x"], self.graph.binary(Binary::Mul, factor, x)))
    }

    fn faces(&mut self, call: &Invocation) -> Evaluated {
        let shape = self.tensor_arg(&call["x"])?.1.with(CHANNEL, 1).with(TIME, 1);
        let mut walls = [false; 3];
        for (wall, boundary) in walls.iter_mut().rev().zip(self.domain.boundary.iter().rev()) {
            *wall = *boundary == Boundary::Wall;
        }
        let all_on_a_face = (0..3).any(|axis| walls[axis] && shape.grid()[axis] == 1);
        let node = if all_on_a_face || walls == [false; 3] {
            let value = self.graph.number(f32::from(all_on_a_face));
            self.graph.broadcast(value, shape)
        } else {
            self.graph.push(Op::Faces(walls), shape, &[], &"faces".into())
        };
        Ok(Kind::Tensor(node).into())
    }
}
