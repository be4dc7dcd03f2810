//! The operations of the IR. Each has one contiguous output.

use std::sync::Arc;

use super::rearrange::Rearrangement;
use super::shape::{CHANNEL, SPACE, Shape};
use super::{Input, Output};

/// An `f32` that compares and hashes by its bits, so that operations can be map keys.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Number(u32);

impl Number {
    pub fn new(value: f32) -> Number {
        Number(value.to_bits())
    }

    pub fn get(self) -> f32 {
        f32::from_bits(self.0)
    }
}

impl std::fmt::Debug for Number {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.get().fmt(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// The values from `offset` on.
    Input {
        port: Input,
        offset: usize,
    },
    /// One of the tensors that all samples share.
    Weight(usize),
    /// Values written in the spec.
    Table(Arc<[Number]>),
    Constant(Number),
    /// 1 on both faces of each marked space axis, else 0.
    Faces([bool; 3]),
    Unary(Unary),
    /// Operands broadcast, as in [`Op::Broadcast`].
    Binary(Binary),
    /// Of a real part and, unless it is 0, an imaginary part. They broadcast as those of [`Op::Binary`] do.
    Phi(Phi),
    /// Stretches axes of length 1. Channels stretch by any whole factor, each repeated in place,
    /// which is how a group's statistics reach its channels.
    Broadcast,
    /// Repeats all channels, end to end.
    Tile,
    /// Transposes the channels, read as a matrix `[channels / groups][groups]`.
    Regroup {
        groups: usize,
    },
    /// Unlike the others that move values, it also moves them between cells.
    Rearrange(Rearrangement),
    /// Along channels or time.
    Slice {
        axis: usize,
        start: usize,
    },
    /// Of two tensors, along channels or time.
    Concat {
        axis: usize,
    },
    /// Shrinks to the node's shape: the reverse of [`Op::Broadcast`].
    Reduce(Statistic),
    /// Of an input and flat weights.
    Conv(Conv),
    /// Of queries, keys, values and, with buckets, a `[bucket, head]` table of biases.
    Attention(Attention),
    Contract(Contract),
    Transform(Transform),
    /// Of a symmetric positive definite matrix and a right-hand side for each group, both flat.
    /// An unknown whose pivot vanishes is dropped, and is 0.
    Solve {
        groups: usize,
    },
    Output(Output),
    /// A convolution's weight gradient, from its fine side and its coarse side.
    Correlate(Conv),
    /// The transpose of padding: adds each cell of the margins to the cell that it stood for.
    Fold([Margin; 3]),
    /// Of attention's inputs, with a cotangent after the values. Its channels are the gradients of the
    /// queries, keys and values, then each query's part of the biases' gradient.
    AttentionGradient(Attention),
    /// Adds to the buffer of sums that a run is given, which is how gradients gather over stages and samples.
    Accumulate {
        offset: usize,
    },
}

/// The share of its diagonal entry that a pivot of [`Op::Solve`] must exceed.
pub const LEAST_PIVOT: f64 = 1e-12;

impl Op {
    /// Whether each value follows from one value of each input, so that it can be computed where it is used.
    pub fn is_local(&self) -> bool {
        use Op::*;
        matches!(self, Constant(_) | Faces(_) | Unary(_) | Binary(_) | Phi(_) | Broadcast)
            || self.is_sink()
            || self.moves_values()
    }

    /// Whether it hands its input to the caller.
    pub fn is_sink(&self) -> bool {
        matches!(self, Op::Output(_) | Op::Accumulate { .. })
    }

    /// Whether a value comes from another position than its own.
    pub fn moves_values(&self) -> bool {
        matches!(self, Op::Tile | Op::Regroup { .. } | Op::Rearrange(_) | Op::Slice { .. } | Op::Concat { .. })
    }

    /// Floating-point operations in products. Elementwise work is not counted.
    pub fn flops(&self, first_input: Shape, output: Shape) -> u64 {
        let (results, terms) = match self {
            Op::Conv(conv) if conv.transposed => (first_input.len(), output.channels() / conv.groups * conv.taps()),
            Op::Conv(conv) => (output.len(), first_input.channels() / conv.groups * conv.taps()),
            Op::Attention(attention) => (output.len(), 2 * attention.keys(output)),
            Op::Correlate(conv) => {
                (output.len(), first_input.positions() / conv.axes.iter().map(|axis| axis.stride).product::<usize>())
            }
            Op::AttentionGradient(attention) => (first_input.len(), 5 * attention.keys(output)),
            Op::Contract(contract) => (1, contract.sizes.iter().product()),
            // A complex transform of n values takes about 5 n log₂ n.
            Op::Transform(transform) => {
                let physical = if transform.transposed { output } else { first_input };
                (physical.len().saturating_mul(5) / 4, physical[transform.axis].next_power_of_two().ilog2() as usize)
            }
            Op::Solve { groups } => (first_input.len(), 1 + output.len() / groups / 6),
            _ => (0, 0),
        };
        (2 * results as u64).saturating_mul(terms as u64)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unary {
    Neg,
    Abs,
    Sqrt,
    Exp,
    Log,
    Sin,
    Cos,
    Tanh,
    Sigmoid,
    Gelu,
    Sign,
    GeluSlope,
}

impl Unary {
    /// Those that a spec can call. The others serve gradients.
    pub const ALL: [Unary; 10] = {
        use Unary::*;
        [Neg, Abs, Sqrt, Exp, Log, Sin, Cos, Tanh, Sigmoid, Gelu]
    };

    pub fn name(self) -> String {
        if self == Unary::GeluSlope { "gelu_slope".into() } else { format!("{self:?}").to_lowercase() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    Max,
    Min,
}

impl Binary {
    /// The infix operator, or the function's name.
    pub fn symbol(self) -> &'static str {
        match self {
            Binary::Add => "+",
            Binary::Sub => "-",
            Binary::Mul => "*",
            Binary::Div => "/",
            Binary::Max => "max",
            Binary::Min => "min",
        }
    }

    pub fn is_infix(self) -> bool {
        !matches!(self, Binary::Max | Binary::Min)
    }
}

/// One part of a function of exponential integrators: φ₀ = exp, and φₖ₊₁(z) = (φₖ(z) - 1 / k!) / z.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Phi {
    /// At most 3.
    pub order: usize,
    pub imaginary: bool,
    /// Its derivative, for gradients.
    pub slope: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Statistic {
    Sum,
    Mean,
    /// 1 / sqrt(biased variance + eps).
    InverseDeviation {
        eps: Number,
    },
}

impl Statistic {
    pub fn name(self) -> &'static str {
        match self {
            Statistic::Sum => "sum",
            Statistic::Mean => "mean",
            Statistic::InverseDeviation { .. } => "inverse_deviation",
        }
    }
}

/// What lies beyond the ends of an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Padding {
    Wrap,
    /// Mirrored about the last cell, which is not repeated.
    Reflect,
    /// Mirrored about the last cell's outer face, as a field is where nothing passes the wall.
    Mirror,
    Edge,
    Zero,
}

/// The padding along one axis. What is after the cells is whatever is not before them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Margin {
    pub before: usize,
    pub padding: Padding,
}

/// A convolution over the space axes of each frame.
///
/// Tap `k` joins cell `i` of the coarse side to cell `i * stride + k * dilation - before` of the
/// fine side. The input is the fine side and the weights are `[out, in / groups, taps]`; transposed,
/// it is the coarse side and they are `[in, out / groups, taps]`. `padding` extends the input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Conv {
    pub groups: usize,
    pub transposed: bool,
    pub axes: [ConvAxis; 3],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConvAxis {
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub before: usize,
    pub padding: Padding,
}

impl ConvAxis {
    pub const POINT: ConvAxis = ConvAxis { kernel: 1, stride: 1, dilation: 1, before: 0, padding: Padding::Zero };

    /// Pads so that the coarse side has `1 / stride` of the cells. An odd cell of padding goes where
    /// PyTorch puts it: after for `padding="same"`, before for a strided `padding=kernel // 2`.
    pub fn centred(kernel: usize, stride: usize, dilation: usize, padding: Padding) -> ConvAxis {
        let total = ((kernel - 1) * dilation + 1).saturating_sub(stride);
        let before = if stride == 1 { total / 2 } else { total.div_ceil(2) };
        ConvAxis { kernel, stride, dilation, before, padding }
    }

    /// Cells from the first tap to the last.
    pub fn reach(self) -> usize {
        (self.kernel - 1) * self.dilation
    }

    /// The input cells that a transposed convolution reads for one coarse cell's outputs, as a
    /// window with a stride of 1.
    pub fn transposed_window(self) -> ConvAxis {
        let before = (self.reach() - self.before) / self.stride;
        let after = self.before.div_ceil(self.stride);
        ConvAxis { kernel: before + after + 1, stride: 1, dilation: 1, before, ..self }
    }

    /// The most cells read beyond either end of the input.
    pub fn overhang(self) -> usize {
        self.before.max((self.reach() + 1).saturating_sub(self.stride + self.before))
    }
}

impl Conv {
    pub const LINEAR: Conv = Conv { groups: 1, transposed: false, axes: [ConvAxis::POINT; 3] };

    pub fn taps(&self) -> usize {
        self.axes.iter().map(|axis| axis.kernel).product()
    }

    pub fn is_strided(&self) -> bool {
        self.axes.iter().any(|axis| axis.stride > 1)
    }

    pub fn is_pointwise(&self) -> bool {
        self.taps() == 1 && !self.is_strided()
    }
}

/// Softmax attention.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Attention {
    pub among: Among,
    pub heads: usize,
    /// Buckets of relative position, each with a bias per head, or 0. A line has a multiple of 4.
    /// A window has one for each `query - key` in [`Windows::offsets`].
    pub buckets: usize,
}

/// The positions that attend to one another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Among {
    /// Those of each line along this axis.
    Lines(usize),
    Windows(Windows),
}

/// Boxes of cells that tile each frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Windows {
    pub size: [usize; 3],
    /// Where the first starts, which is less than its size. The last then wraps round.
    pub shift: [usize; 3],
    /// Whether the cells from the two ends of an axis are kept apart in that one.
    pub cut: [bool; 3],
}

impl Windows {
    pub const CELL: Windows = Windows { size: [1; 3], shift: [0; 3], cut: [false; 3] };

    pub fn cells(self) -> usize {
        self.size.iter().product()
    }

    /// A grid with a cell for each offset between two cells of a window. 0 is in the middle.
    pub fn offsets(self) -> Shape {
        Shape::new(1, 1, &self.size.map(|size| 2 * size - 1))
    }
}

impl Attention {
    /// How many each query meets.
    pub fn keys(&self, shape: Shape) -> usize {
        match self.among {
            Among::Lines(axis) => shape[axis],
            Among::Windows(windows) => windows.cells(),
        }
    }

    pub fn mixes(&self, axis: usize) -> bool {
        match self.among {
            Among::Lines(own) => own == axis,
            Among::Windows(windows) => axis >= SPACE && windows.size[axis - SPACE] > 1,
        }
    }

    /// On a line, the bucket of `key - query`, as in T5: half of the buckets serve each direction. Of those,
    /// half hold one distance each, and the rest widen geometrically up to a distance of `buckets`.
    pub fn bucket(&self, offset: isize) -> usize {
        let (distance, exact) = (offset.unsigned_abs(), self.buckets / 4);
        let bucket = if distance < exact {
            distance
        } else {
            // log2 is exact at the powers of two, the only distances that fall on a bucket's edge.
            let beyond = (distance as f64 / exact as f64).log2() * exact as f64 / 2.0;
            (exact + beyond as usize).min(2 * exact - 1)
        };
        bucket + if offset > 0 { 2 * exact } else { 0 }
    }
}

/// `out[i · strides[2]] = Σ a[i · strides[0]] * b[i · strides[1]]` over all `i` below `sizes`:
/// a product of two tensors, as in einsum. An index with stride 0 in `out` is summed over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Contract {
    pub sizes: [usize; INDICES],
    pub strides: [[usize; INDICES]; 3],
}

pub const INDICES: usize = 5;

impl Contract {
    /// Each of the two factors and the result is row-major over the indices that it lists, by their places in `sizes`.
    pub fn new(sizes: &[usize], orders: [&[usize]; 3]) -> Contract {
        let strides = orders.map(|order| {
            let mut strides = [0; INDICES];
            order.iter().rev().fold(1, |stride, &index| {
                strides[index] = stride;
                stride * sizes[index]
            });
            strides
        });
        Contract { sizes: std::array::from_fn(|index| sizes.get(index).copied().unwrap_or(1)), strides }
    }

    pub fn result_len(&self) -> usize {
        self.sizes.iter().zip(self.strides[2]).filter(|(_, stride)| *stride > 0).map(|(size, _)| size).product()
    }
}

/// An unnormalised discrete transform along one space axis, from cells to modes, or its exact transpose.
/// Where a shape has room for fewer modes than there are, it holds the first ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Transform {
    pub axis: usize,
    pub basis: Basis,
    pub transposed: bool,
}

/// Those that have a butterfly. A [`Transform`] whose length has another factor takes two longer ones.
pub const PRIMES: [usize; 6] = [2, 3, 5, 7, 11, 13];

/// Whether `length` has no other factors than `primes`.
pub fn is_smooth(length: usize, primes: &[usize]) -> bool {
    let strip = |rest: usize, &prime: &usize| {
        itertools::iterate(rest, |rest| rest / prime).find(|rest| !rest.is_multiple_of(prime)).unwrap_or(1)
    };
    primes.iter().fold(length, strip) == 1
}

/// What mode `k` takes from cell `j` of `n`. A complex tensor has all its real channels, then all its imaginary ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Basis {
    /// exp(-2πi jk / n), from real cells to the complex modes up to n / 2.
    Real,
    /// The same, from complex cells to all modes.
    Complex,
    /// The same, but of `m` modes the first is -(m / 2), so that few of them are the longest waves.
    Centred,
    /// cos(πk (j + ½) / n).
    Cosine,
    /// sin(πk (j + ½) / n).
    Sine,
}

impl Basis {
    /// Of a cell and of a mode: 1 if it is real, and 2 if it is complex.
    pub fn parts(self) -> [usize; 2] {
        match self {
            Basis::Real => [1, 2],
            Basis::Complex | Basis::Centred => [2, 2],
            Basis::Cosine | Basis::Sine => [1, 1],
        }
    }
}

impl Transform {
    /// The shape that it makes of `input`. The modes of a real transform do not tell the number of `cells`.
    pub fn result(self, input: Shape, cells: usize) -> Shape {
        match (self.basis, self.transposed) {
            (Basis::Real, false) => input.with(CHANNEL, 2 * input.channels()).with(self.axis, cells / 2 + 1),
            (Basis::Real, true) => input.with(CHANNEL, input.channels() / 2).with(self.axis, cells),
            _ => input,
        }
    }
}
