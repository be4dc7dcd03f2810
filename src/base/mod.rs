//! What all other folders build on: errors, domains, numbers, files and text.

pub mod cache;
pub mod diagnostic;
pub mod domain;
pub mod error;
pub mod files;
pub mod locks;
pub mod metrics;
pub mod outputs;
pub mod sides;
pub mod tensors;
pub mod text;
pub mod time;
pub mod values;
