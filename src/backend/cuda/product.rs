//! Convolutions and their weight gradients: which of them run as matrix products, and how.

use super::Precision;
use super::emit::{Operand, Product, ProductKind, Source, Step, Steps};
use super::tiles::{Factor, Multiplication};
use super::windows::Windows;
use crate::graph::op::Conv;
use crate::graph::plan::{Expr, Place, Store, TensorId, Term};

/// With fewer rows or less depth than this, most of a tile would be empty.
const LEAST_SIDE: usize = 16;
/// At one position, a layer with so many weights goes to cuBLAS, which reads them once for all samples.
const LEAST_FOR_CUBLAS: usize = 1 << 18;
/// So many needless evaluations of a costly expression take about as long as a launch.
const LEAST_SAVED: usize = 1 << 22;

impl Steps<'_> {
    pub(super) fn conv(&mut self, conv: &Conv, input: &Expr, weights: TensorId) {
        let windows = Windows::new(conv, input.shape, self.kernel.shape);
        let outputs = self.kernel.shape.channels();
        if self.suits_cublas(conv, input, outputs) && matches!(self.plan.tensors[weights].place, Place::Weight(_)) {
            self.by_cublas(conv, input, weights);
        } else if self.suits_tiles(conv, &windows, input, outputs) {
            self.product(conv, &windows, input, weights);
        } else {
            self.staged_conv(conv, windows, input, weights);
        }
    }

    pub(super) fn correlate(&mut self, conv: &Conv, fine: &Expr, coarse: TensorId) {
        let shape = self.plan.tensors[coarse].shape;
        let windows = Windows::new(conv, fine.shape, shape);
        let is_for_cublas = self.suits_cublas(conv, fine, shape.channels()) && self.is_of_each_sample(coarse);
        match &self.kernel.result {
            Some(store) if is_for_cublas && self.plan.accumulates(self.kernel) => {
                let product = self.cublas_product(ProductKind::Gradient, store.to, fine, shape.channels());
                self.all.push(Step::Product(Product { to: Operand::Tensor(coarse), ..product }));
            }
            _ if self.suits_tiles(conv, &windows, fine, shape.channels()) => {
                self.product_gradient(conv, &windows, fine, coarse)
            }
            _ => self.staged_correlate(conv, windows, fine, coarse),
        }
    }

    fn suits_cublas(&self, conv: &Conv, input: &Expr, outputs: usize) -> bool {
        let is_linear = conv.is_pointwise() && conv.groups == 1 && input.shape.positions() == 1;
        self.is_of_batch && is_linear && input.shape.channels() * outputs >= LEAST_FOR_CUBLAS
    }

    /// Overlapping windows load each value many times, which only tensor cores make up for.
    fn suits_tiles(&self, conv: &Conv, windows: &Windows, input: &Expr, outputs: usize) -> bool {
        let has_channels = match windows.overlap() {
            1 => outputs.min(input.shape.channels() * windows.cells()) >= LEAST_SIDE || input.shape.positions() == 1,
            _ => outputs.min(input.shape.channels()) >= LEAST_SIDE && self.precision != Precision::Fp32,
        };
        conv.groups == 1 && has_channels && windows.has_whole_phases()
    }

    /// Products at one position are bound by reading their weights, so rounding would gain nothing.
    fn precision_for(&self, input: &Expr) -> Precision {
        if input.shape.positions() == 1 { Precision::Fp32 } else { self.precision }
    }

    /// Defines `input`. One that is costly is written out first if the tiles would evaluate it many times over.
    fn define_input(&mut self, source: &mut Source, input: &Expr, evaluations: usize) {
        let is_repeated = evaluations >= if self.precision == Precision::Fp32 { 4 } else { 2 };
        let saved = self.usual_batch() * (evaluations - 1) * input.shape.len();
        // Only stored tensors are held to what a kernel can index.
        let can_be_stored = i32::try_from(input.shape.len()).is_ok();
        if !(input.is_costly() && is_repeated && saved >= LEAST_SAVED && can_be_stored) {
            return source.function("input", input);
        }
        let at = self.stage(input);
        let [frames, cells] = [input.shape.frames(), input.shape.cells()];
        source.define(
            "input(a, c, t, p, n)",
            format_args!("load(a.scratch + {at} + ((c) * {frames} + (t)) * {cells} + (p), n)"),
        );
    }

    fn product(&mut self, conv: &Conv, windows: &Windows, input: &Expr, weights: TensorId) {
        let shape = self.kernel.shape;
        let depth = input.shape.channels() * windows.cells();
        let cells = shape.cells() / windows.phases();
        let boxes = |columns: usize| windows.phases() * cells.div_ceil(columns);
        let count = |rows: usize, columns: usize| {
            shape.channels().div_ceil(rows) * boxes(columns) * shape.frames().div_ceil((columns / cells).max(1))
        };
        let precision = self.precision_for(input);
        let is_wide = self.is_wide(cells) && windows.phases() == 1;
        let has_wide_weights = match conv.transposed {
            true => conv.is_pointwise() && shape.channels().is_multiple_of(4),
            false => depth.is_multiple_of(4),
        };
        let factors = [
            Factor { along_depth: !conv.transposed, is_wide: has_wide_weights && self.is_aligned(weights) },
            Factor { along_depth: shape.positions() == 1, is_wide: is_wide && conv.is_pointwise() },
        ];
        let usual_batch = self.usual_batch();
        let tiles = Multiplication { factors, depth, can_split: false, precision, usual_batch }.fastest_tiles(count);
        let tile_cells = cells.min(tiles.columns);

        let mut source = self.source();
        self.define_input(
            &mut source,
            input,
            shape.channels().div_ceil(tiles.rows) * windows.overlap() * windows.phases(),
        );
        source.arg("WEIGHTS", weights);
        windows.define(&mut source, conv);
        source.sizes(&[("GROUP_INPUTS", input.shape.channels()), ("GROUP_OUTPUTS", shape.channels())]);
        source.sizes(&[("TILE_CELLS", tile_cells), ("WIDE", is_wide.into())]);
        let unit = self.spread_unit(&source, tiles.rows, tile_cells);
        self.tallies(&mut source, tiles.rows, unit, boxes(tiles.columns));
        self.define_results(&mut source);
        let size = tiles.define(&mut source);
        self.push(source, "product.cuh", size).precision = precision;
    }

    fn product_gradient(&mut self, conv: &Conv, windows: &Windows, fine: &Expr, coarse: TensorId) {
        let shape = self.plan.tensors[coarse].shape;
        let lines = fine.shape.channels() * conv.taps();
        let count = |rows: usize, columns: usize| shape.channels().div_ceil(rows) * lines.div_ceil(columns);
        let precision = self.precision_for(fine);
        let factors = [
            Factor { along_depth: true, is_wide: shape.positions().is_multiple_of(4) && self.is_aligned(coarse) },
            Factor { along_depth: true, is_wide: conv.is_pointwise() && self.is_wide(shape.cells()) },
        ];
        let (depth, usual_batch) = (shape.positions(), self.usual_batch());
        let tiles = Multiplication { factors, depth, can_split: true, precision, usual_batch }.fastest_tiles(count);

        let mut source = self.source();
        self.define_input(&mut source, fine, shape.channels().div_ceil(tiles.rows) * windows.overlap());
        source.arg("COARSE", coarse);
        windows.define(&mut source, conv);
        source.sizes(&[("GROUP_INPUTS", fine.shape.channels()), ("GROUP_OUTPUTS", shape.channels())]);
        source.sizes(&[("COARSE_FRAMES", shape.frames())]);
        let size = tiles.define(&mut source);
        self.push_in_parts(source, "product_gradient.cuh", size, tiles.splits, precision);
    }

    fn is_of_each_sample(&self, tensor: TensorId) -> bool {
        !matches!(self.plan.tensors[tensor].place, Place::Weight(_) | Place::Table(_))
    }

    /// With its input in memory. The caller says where it goes `to`.
    fn cublas_product(&mut self, kind: ProductKind, weights: TensorId, input: &Expr, outputs: usize) -> Product {
        let stored = match input.term {
            Term::Load(tensor) if self.is_of_each_sample(tensor) => Operand::Tensor(tensor),
            _ => Operand::Scratch(self.stage(input)),
        };
        let allows_tf32 = self.precision != Precision::Fp32;
        Product { weights, input: stored, to: stored, kind, inputs: input.shape.channels(), outputs, allows_tf32 }
    }

    fn by_cublas(&mut self, conv: &Conv, input: &Expr, weights: TensorId) {
        let kind = if conv.transposed { ProductKind::Transposed } else { ProductKind::Linear };
        let product = self.cublas_product(kind, weights, input, self.kernel.shape.channels());
        if let Some(Store { value: Expr { term: Term::Computed, .. }, to }) = self.kernel.result
            && self.kernel.statistics.is_empty()
        {
            return self.all.push(Step::Product(Product { to: Operand::Tensor(to), ..product }));
        }
        let at = self.reserve(product.outputs);
        self.all.push(Step::Product(Product { to: Operand::Scratch(at), ..product }));
        self.early = (self.all.len(), input.loads().collect());
        let mut source = self.source();
        source.sizes(&[("PRODUCT_AT", at)]);
        self.map(source, "elementwise.cuh");
        if let Some(Step::Kernel(unit)) = self.all.last_mut() {
            unit.cost.common_floats -= product.inputs * product.outputs;
        }
    }
}
