//! The CUDA back end. The same kernels run on a GPU, through `driver/real.rs`, or on the host, through `driver/emulated.rs`.

mod attention;
mod boxes;
mod contract;
mod conv;
mod driver;
mod emit;
pub mod estimate;
mod gpu;
mod graphs;
mod group;
pub mod library;
pub mod nvrtc;
mod product;
mod program;
mod results;
mod rows;
mod runtime;
pub mod schedule;
#[cfg(test)]
mod tests;
mod tiles;
mod windows;

use super::Precision;
pub use driver::Command;
pub use driver::installed;
pub use driver::nccl::Nccl;
pub use driver::real::Choice;
pub use emit::{Operand, Step, steps};
pub use gpu::Gpu;
pub use group::Group;
pub use program::Program;
pub use rows::Rows;

use super::source::{Dialect, templates};

/// In a block, unless a kernel has a reason for another number.
const THREADS: usize = 256;

#[derive(Clone, Copy)]
struct Cuda;

impl Dialect for Cuda {
    const TEMPLATES: &[(&str, &str)] = templates![
        "attention.cuh",
        "attention_gradient.cuh",
        "box.cuh",
        "contract.cuh",
        "contract_tiles.cuh",
        "conv.cuh",
        "correlate.cuh",
        "device.cuh",
        "elementwise.cuh",
        "emulator.cpp",
        "expressions.cuh",
        "fold.cuh",
        "fourier.cuh",
        "host.h",
        "lines.cuh",
        "map.cuh",
        "member.cuh",
        "part.cuh",
        "phi_calls.cuh",
        "product.cuh",
        "product_gradient.cuh",
        "reduce.cuh",
        "results.cuh",
        "shim.h",
        "solve.cuh",
        "stage.cuh",
        "statistics.cuh",
        "sum_parts.cuh",
        "tally.cuh",
        "taps.cuh",
        "tensor_cores.cuh",
        "tiles.cuh",
        "update.cu",
        "vectors.cu",
        "window.cuh"
    ];
    const PHI: &str = "phi_calls.cuh";
    const FUNCTION: &str = "template <class vec> INLINE";
    const LANES: &str = "Lanes<vec> n";
    const SUFFIX: &str = "";
}
