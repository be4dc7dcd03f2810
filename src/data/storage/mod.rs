//! Arrays on disk, in any format, whatever the layout around them.

pub mod array;
pub mod attributes;
pub mod catalogue;
pub mod classic;
pub mod h5;
pub mod handles;
pub mod matlab;
pub mod memory;
mod newer;
pub mod numpy;
mod packing;
mod raw;
pub mod torch;
pub mod values;

use super::Fault;

fn truncated(size: u64, whole: impl std::fmt::Display) -> Fault {
    format!("the file is truncated: it has {size} bytes and its header says {whole}. Download or copy it again").into()
}
