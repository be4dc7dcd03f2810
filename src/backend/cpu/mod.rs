//! The CPU back end: C with vector extensions, specialised to the shapes and built by the system's compiler.

mod contract;
mod correlate;
mod emit;
mod fourier;
mod gelu;
mod isa;
mod libraries;
mod margins;
mod product;
mod program;
mod runtime;
mod source;
mod stencil;
mod team;
mod text;
mod vectors;
mod winograd;

pub use emit::emit;
pub use isa::Isa;
#[cfg(test)]
pub use program::toolchain;
pub use program::{Program, peak_flops};
pub use runtime::Cpu;
