//! Simulation files: reading many formats and layouts, and writing a few. Of a model, it knows only the provenance.

mod alignment;
mod cells;
mod channels;
mod coefficients;
pub mod convert;
pub mod corpus;
mod dataset;
mod description;
mod ends;
mod file;
mod fill;
mod guide;
pub mod identity;
mod layouts;
mod mask;
mod missing;
mod place;
mod resample;
mod runs;
pub mod seen;
pub mod simulate;
pub mod sizes;
mod source;
pub mod splits;
mod storage;
pub mod survey;
pub mod symmetry;
#[cfg(test)]
mod tests;

mod timeline;
mod write;

use crate::config::{Reading, Span};
use crate::model::provenance::ReadingRecord;
pub use coefficients::Coefficients;
pub use dataset::Dataset;
pub use description::{Axis, Description, Direction, Variable};
pub use file::reverse_axes;
pub use guide::Guide;
pub use place::Place;
pub use storage::memory::Array;
pub use write::{Format as OutputFormat, Particulars, Writer};

/// Why a file cannot be read, before its name is added.
type Fault = Box<dyn std::error::Error + Send + Sync>;
type Read<T> = std::result::Result<T, Fault>;
