//! A model on a GPU. All samples go through each launch together.

mod applied;
mod backprop;
mod operator;
mod session;

pub use applied::Applied;
pub use backprop::Backprop;
pub use session::Networks;

use crate::backend::cuda::Rows;

/// For each part, in the order that its program takes them.
pub type Weights = [Vec<Rows>; 3];
