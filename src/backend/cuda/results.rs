//! How a block finishes its tile, for `results.cuh`, `tally.cuh` and `statistics.cuh`.

use itertools::Itertools;

use super::THREADS;
use super::emit::{Source, Steps};
use crate::backend::source::gcd;
use crate::graph::plan::{Expr, Kernel, TensorId, Term};

impl Steps<'_> {
    /// The most channels of a tile that are always in one group. One group of all channels may end within them.
    pub(super) fn whole_unit(&self, source: &Source, channels: usize) -> usize {
        source.group_sizes().filter(|&size| size < self.kernel.shape.channels()).fold(channels, gcd)
    }

    /// For `tally.cuh`, in tiles of `channels` by `cells`. Smaller units give each warp some work.
    pub(super) fn spread_unit(&self, source: &Source, channels: usize, cells: usize) -> usize {
        let mut unit = self.whole_unit(source, channels);
        while unit.is_multiple_of(2) && channels / unit < THREADS / 32 && unit * cells > 512 {
            unit /= 2;
        }
        unit
    }

    /// Defines what `statistics.cuh` needs, for tiles of `channels` that are `boxes` to a frame.
    pub(super) fn tallies(&mut self, source: &mut Source, channels: usize, unit: usize, boxes: usize) {
        let shape = self.kernel.shape;
        let at = self.reserve(4 * source.tallies() * shape.channels().div_ceil(unit) * shape.frames() * boxes);
        source.sizes(&[("TILE_CHANNELS", channels), ("UNIT", unit), ("PARTIALS_AT", at)]);
    }

    /// Defines what `results.cuh` needs, and what is tallied as expressions of a result that is still at hand.
    pub(super) fn define_results(&self, source: &mut Source) {
        if let Some([to, value]) = source.store(self.adds()) {
            source.define("RESULT_ADDRESS", to);
            source.define("RESULT", value);
        }
        source.sizes(&[("RESULT_LOADS", self.result_loads())]);
        let result = self.kernel.result.as_ref().map(|store| store.to);
        let each = source.tallied().into_iter().enumerate();
        let each =
            each.map(|(which, expr)| format!("which == {which} ? {} : ", source.args.render(&at_hand(expr, result))));
        source.define("TALLIED_RESULT", each.collect::<String>() + "0");
    }

    /// The most loads of fields that finish a result, or any statistic. Each takes registers for every value at hand.
    pub(super) fn result_loads(&self) -> usize {
        let Kernel { result, statistics, .. } = self.kernel;
        let exprs = result.iter().map(|store| &store.value).chain(statistics.iter().map(|gather| &gather.of));
        let is_field =
            |own: &TensorId| self.plan.tensors[*own].shape.cells() > 1 && !self.kernel.writes().contains(own);
        exprs.map(|expr| expr.loads().filter(is_field).count()).max().unwrap_or(0)
    }
}

/// With the loads of `result` replaced by its value.
fn at_hand(expr: &Expr, result: Option<TensorId>) -> Expr {
    let term = match &expr.term {
        &Term::Load(tensor) if Some(tensor) == result => Term::Computed,
        Term::Apply(op, operands) => Term::Apply(op.clone(), operands.iter().map(|own| at_hand(own, result)).collect()),
        term => term.clone(),
    };
    Expr { term, ..*expr }
}
