//! Models put to work on data: matching them, predicting, scoring and probing. Knows no kernels.

pub mod conditions;
pub mod dictionary;
pub mod embedding;
pub mod endurance;
mod ensemble;
pub mod evaluate;
pub mod explanation;
pub mod forecast;
mod general;
pub mod matching;
pub mod operators;
pub mod recovery;
mod sampling;
pub mod score;
pub mod shifts;
pub mod showcase;
mod spectrum;
pub mod stiffness;
pub mod survey;
pub mod windows;
