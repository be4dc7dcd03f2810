//! Simulation files: reading many layouts, and writing The Well's. Knows no models.

mod coefficients;
pub mod convert;
pub mod corpus;
mod dataset;
mod description;
mod layouts;
mod precedent;
mod reading;
mod resample;
pub mod simulate;
mod source;
pub mod splits;
mod storage;
pub mod survey;
pub mod symmetry;
#[cfg(test)]
mod tests;
mod write;

pub use coefficients::Coefficients;
pub use dataset::Dataset;
pub use description::{Axis, Description, Direction, Variable};
pub use precedent::Precedent;
pub use reading::{Grid, Reading, Span};
pub use write::{Particulars, WellWriter};

/// Why a file cannot be read, before its name is added.
type Fault = Box<dyn std::error::Error + Send + Sync>;
type Read<T> = std::result::Result<T, Fault>;
