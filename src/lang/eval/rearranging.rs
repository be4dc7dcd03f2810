//! `rearrange` and `roll`.

use itertools::{Itertools, izip};

use super::interpreter::{Eval, Evaluated, Invocation};
use super::layers::tensor_like;
use super::value::{Arg, Value};
use crate::base::domain::MAX_STORED_VALUES;
use crate::base::text::count;
use crate::graph::ir::Ir;
use crate::graph::rearrange::Rearrangement;
use crate::graph::shape::{CHANNEL, SPACE, TIME};
use crate::graph::weights::Depends;

impl Eval<'_> {
    pub fn rearrange(&mut self, call: &Invocation) -> Evaluated {
        let (x, shape) = self.tensor_arg(&call["x"])?;
        let (from, to) = (self.axes(&call["from"])?, self.axes(&call["to"])?);
        if from.len().min(to.len()) != 1 || !from.iter().chain(&to).all_unique() {
            let message = "`rearrange` moves values between one axis and one or more others";
            return Err(self.fail(call.span, message, "for example `rearrange(x, space, channel, 2)`"));
        }
        let sizes = self.for_each_axis(&call["size"], from.len().max(to.len()))?;
        let mut moves = izip!(from.iter().cycle(), to.iter().cycle(), sizes).collect_vec();
        // The last axis that was gathered into one has its shortest step, so it is the first to leave.
        if to.len() > 1 {
            moves.reverse();
        }
        let mut rearrangement = Rearrangement::of(shape);
        for (&from, &to, size) in moves {
            let len = rearrangement.shapes()[1][from];
            let size = if size.value.is_auto() { len } else { self.size(&size, 1..=MAX_STORED_VALUES)? };
            if !len.is_multiple_of(size) {
                let whole = count(shape[from], ["channel", "frame", "cell"][from.min(SPACE)]);
                let problem = format!("a run of {} does not divide {whole}", shape[from] / len * size);
                return Err(match from {
                    CHANNEL | TIME => {
                        self.fail(call.span, problem, "a run for several axes is the product of their sizes")
                    }
                    _ => self.misfit(call.span, shape, from, &problem, [size, 1]),
                });
            }
            rearrangement = rearrangement.moving(from, to, size);
        }
        let moved = tensor_like(&call["x"], self.graph.rearrange(x, rearrangement));
        if from != [CHANNEL] && to != [CHANNEL] {
            return Ok(moved);
        }
        let takes_whole_axes = call["size"].value.entries().iter().any(Value::is_auto);
        let of_axes = match from.iter().chain(&to).any(|&axis| axis >= SPACE) {
            true if takes_whole_axes => Depends::System,
            true => Depends::Rank,
            false => Depends::Nothing,
        };
        Ok(moved.depending(of_axes).depending(call["size"].value.depends))
    }

    pub fn roll(&mut self, call: &Invocation) -> Evaluated {
        let (mut x, shape) = self.tensor_arg(&call["x"])?;
        let axes = self.axes(&call["along"])?;
        for (by, axis) in izip!(self.for_each_axis(&call["by"], axes.len())?, axes) {
            let by = self.int(&by)?;
            x = self.graph.rearrange(x, Rearrangement::roll(shape, axis, by));
        }
        Ok(tensor_like(&call["x"], x))
    }

    /// One value for all of so many axes, or a list with one for each.
    fn for_each_axis<'a>(&mut self, arg: &Arg<'a>, axes: usize) -> Evaluated<Vec<Arg<'a>>> {
        match arg.value.entries() {
            [one] => Ok(vec![arg.with(one); axes]),
            each if each.len() == axes => Ok(each.iter().map(|entry| arg.with(entry)).collect()),
            _ => self.mistyped(arg, &format!("one value, or a list of {axes}"), "give one for each of the axes"),
        }
    }
}
