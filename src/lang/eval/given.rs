//! What a network reads besides its argument: constant fields, inputs, times, and the cells that are in the domain.

use super::interpreter::{Eval, Evaluated, Invocation};
use super::terms::Mark;
use super::value::{Kind, Value};
use crate::graph::Input;
use crate::graph::ir::{Ir, NodeId};
use crate::graph::op::{Binary, Op, Statistic, Unary};
use crate::graph::shape::{CHANNEL, SPACE, Shape, TIME};
use crate::graph::weights::Depends;

impl Eval<'_> {
    /// The port of the state or the frames that this network acts on.
    fn reader(&mut self, call: &Invocation, what: &str) -> Evaluated<(Input, Shape)> {
        match self.argument {
            Some((port @ (Input::State | Input::Frames), node)) => Ok((port, self.graph.shape(node))),
            _ => Err(self.fail(
                call.span,
                format!("{what} have no place here"),
                "read them in the operator or the hypernetwork",
            )),
        }
    }

    fn in_ode(&mut self, call: &Invocation, what: &str) -> Evaluated<(Input, Shape)> {
        if self.spec.is_direct() {
            return Err(self.fail(
                call.span,
                format!("`next` cannot read {what}"),
                "write an `operator`, which knows the time",
            ));
        }
        self.reader(call, what)
    }

    pub fn constant_fields(&mut self, call: &Invocation) -> Evaluated {
        self.reader(call, "constant fields")?;
        if self.domain.constants == 0 {
            let hint = "give data that has some, or write `x |> with_constants`, which also takes data without";
            return Err(self.fail(call.span, "this system has no constant fields", hint));
        }
        let shape = Shape::new(self.domain.constants, 1, &self.domain.grid);
        Ok(Value {
            kind: Kind::Tensor(self.graph.input(Input::Constants, shape, "constants")),
            depends: Depends::System,
        })
    }

    /// In each of a context's frames, or for the operator at its own time, on the line from one frame to the next.
    pub fn inputs(&mut self, call: &Invocation) -> Evaluated {
        let (port, argument) = self.in_ode(call, "inputs")?;
        if self.domain.inputs == 0 {
            let hint = "name some with --inputs, or write `x |> with_inputs`, which also takes data without";
            return Err(self.fail(call.span, "this system has no inputs", hint));
        }
        let shape = argument.with(CHANNEL, self.domain.inputs);
        let node = match self.time.filter(|_| port == Input::State) {
            None => self.graph.input(Input::PastInputs, shape, "inputs"),
            Some(time) => {
                let both = self.graph.input(Input::Forcing, shape.with(CHANNEL, 2 * shape.channels()), "inputs");
                let [start, slope] =
                    [0, shape.channels()].map(|first| self.graph.slice(both, CHANNEL, first, shape.channels()));
                let change = self.graph.binary(Binary::Mul, time, slope);
                let now = self.graph.binary(Binary::Add, start, change);
                self.algebra.marks.insert(now, Mark::Inputs);
                now
            }
        };
        Ok(Value { kind: Kind::Tensor(node), depends: Depends::System })
    }

    pub fn frame_times(&mut self, call: &Invocation) -> Evaluated {
        match self.in_ode(call, "the times of frames")? {
            (Input::Frames, frames) => {
                let shape = Shape::SCALAR.with(TIME, frames.frames());
                Ok(Kind::Tensor(self.graph.input(Input::PastTimes, shape, "times")).into())
            }
            _ => Err(self.fail(call.span, "the operator has no frames", "for its own time, write `operator(u, t)`")),
        }
    }

    pub fn lead_time(&mut self, call: &Invocation) -> Evaluated {
        if !self.spec.is_direct() || self.argument.is_none() {
            let hint = "an operator gives a rate, and the solver goes as far ahead as it must";
            return Err(self.fail(call.span, "only `next` has a lead time", hint));
        }
        Ok(Kind::Tensor(self.graph.input(Input::Time, Shape::SCALAR, "lead_time")).into())
    }

    pub fn inside(&mut self, call: &Invocation) -> Evaluated {
        self.reader(call, "the domain's cells")?;
        let node = self.mask().unwrap_or_else(|| {
            let one = self.graph.number(1.0);
            self.graph.broadcast(one, Shape::new(1, 1, &self.domain.grid))
        });
        Ok(Kind::Tensor(node).into())
    }

    /// 1 in the domain's cells and 0 in the others, if there are any.
    pub fn mask(&mut self) -> Option<NodeId> {
        let op = Op::Input { port: Input::Constants, offset: self.domain.surroundings().mask };
        let has_mask = self.domain.is_masked && matches!(self.argument, Some((Input::State | Input::Frames, _)));
        has_mask.then(|| self.graph.push(op, Shape::new(1, 1, &self.domain.grid), &[], &"mask".into()))
    }

    /// The mask, if `x` lies on the domain's own grid.
    fn mask_for(&mut self, x: NodeId) -> Option<NodeId> {
        let is_on_the_grid = self.graph.shape(x).grid() == Shape::new(1, 1, &self.domain.grid).grid();
        is_on_the_grid.then(|| self.mask()).flatten()
    }

    /// `x`, with 0 outside the domain.
    pub fn masked(&mut self, x: NodeId) -> NodeId {
        self.mask_for(x).map_or(x, |mask| self.graph.binary(Binary::Mul, mask, x))
    }

    /// Over the cells that are in the domain.
    pub fn statistic_inside(&mut self, statistic: Statistic, x: NodeId, reduced: Shape) -> NodeId {
        let spans_cells = reduced.cells() < self.graph.shape(x).cells();
        let Some(mask) = spans_cells.then(|| self.mask_for(x)).flatten() else {
            return self.graph.derive(Op::Reduce(statistic), reduced, &[x]);
        };
        if let Statistic::InverseDeviation { eps } = statistic {
            let mean = self.statistic_inside(Statistic::Mean, x, reduced);
            let centred = self.graph.binary(Binary::Sub, x, mean);
            let square = self.graph.binary(Binary::Mul, centred, centred);
            let variance = self.statistic_inside(Statistic::Mean, square, reduced);
            let [one, eps] = [1.0, eps.get()].map(|value| self.graph.number(value));
            let floored = self.graph.binary(Binary::Add, variance, eps);
            let deviation = self.graph.unary(Unary::Sqrt, floored);
            return self.graph.binary(Binary::Div, one, deviation);
        }
        let kept = self.graph.binary(Binary::Mul, mask, x);
        let total = self.graph.derive(Op::Reduce(statistic), reduced, &[kept]);
        if statistic == Statistic::Sum {
            return total;
        }
        let lines = (0..SPACE).fold(reduced, |shape, axis| shape.with(axis, 1));
        let share = self.graph.derive(Op::Reduce(Statistic::Mean), lines, &[mask]);
        // A line of cells may lie wholly outside.
        let least = self.graph.number(f32::MIN_POSITIVE);
        let share = self.graph.binary(Binary::Max, share, least);
        self.graph.binary(Binary::Div, total, share)
    }
}
