//! A convolution, or its transpose, as windows on its input. See `window.cuh` and `taps.cuh`.

use super::emit::Source;
use crate::graph::op::{Conv, ConvAxis, Margin};
use crate::graph::shape::Shape;

#[derive(Clone, Copy)]
pub struct Windows {
    pub input: [usize; 3],
    pub output: [usize; 3],
    pub axes: [ConvAxis; 3],
    /// The results along each axis that share a window, each as a phase with weights of its own.
    pub up: [usize; 3],
}

impl Windows {
    pub fn new(conv: &Conv, input: Shape, output: Shape) -> Windows {
        // To a pointwise layer, a frame is one long row.
        let [input, output] =
            [input, output].map(|shape| if conv.is_pointwise() { [1, 1, shape.cells()] } else { shape.grid() });
        let window = |axis: ConvAxis| match (conv.transposed, conv.is_strided()) {
            (true, true) => axis.transposed_window(),
            (true, false) => ConvAxis { before: axis.reach() - axis.before, ..axis },
            (false, _) => axis,
        };
        let up = conv.axes.map(|axis| if conv.transposed { axis.stride } else { 1 });
        Windows { input, output, axes: conv.axes.map(window), up }
    }

    /// In one window.
    pub fn cells(&self) -> usize {
        self.axes.iter().map(|axis| axis.kernel).product()
    }

    /// The most windows that an input cell is in.
    pub fn overlap(&self) -> usize {
        self.axes.iter().map(|axis| axis.kernel.div_ceil(axis.stride)).product()
    }

    pub fn phases(&self) -> usize {
        self.up.iter().product()
    }

    pub fn has_whole_phases(&self) -> bool {
        self.output.iter().zip(self.up).all(|(cells, up)| cells.is_multiple_of(up))
    }

    pub fn define(&self, source: &mut Source, conv: &Conv) {
        source.per_axis("IN", self.input);
        source.per_axis("OUT", self.output);
        source.per_axis("UP", self.up);
        source.per_axis("KERNEL", conv.axes.map(|axis| axis.kernel));
        source.per_axis("WINDOW", self.axes.map(|axis| axis.kernel));
        source.per_axis("STRIDE", self.axes.map(|axis| axis.stride));
        source.per_axis("DILATION", self.axes.map(|axis| axis.dilation));
        source.margins(self.axes.map(|axis| Margin { before: axis.before, padding: axis.padding }));
        let tap_offset = |axis: usize| conv.axes[axis].before + self.axes[axis].before * self.up[axis];
        source.per_axis("TAP_OFFSET", [0, 1, 2].map(tap_offset));
        source.per_axis("TAP_DILATION", conv.axes.map(|axis| axis.dilation));
        source.sizes(&[("TRANSPOSED", conv.transposed.into()), ("POINTWISE", conv.is_pointwise().into())]);
        let is_phased = conv.transposed && conv.is_strided();
        let has_gaps = |axis: usize| {
            let ConvAxis { kernel, dilation, .. } = conv.axes[axis];
            let taps = self.axes[axis].kernel * self.up[axis];
            dilation > 1 || taps != kernel || tap_offset(axis) + self.up[axis] != taps
        };
        source.sizes(&[("PHASED", is_phased.into()), ("HAS_GAPS", (is_phased && (0..3).any(has_gaps)).into())]);
        source.joined_folds();
    }
}
