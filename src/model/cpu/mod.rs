//! A model on the CPU. Each thread takes a sample through the solver by itself.

mod adjoint;
mod applied;
mod backprop;
mod compiled;
mod operator;
mod session;

pub use applied::Applied;
pub use backprop::Backprop;
pub use compiled::{Compiled, for_each_sample};
pub use operator::{CompiledOperator, Parameters};
pub use session::Networks;
