//! Models put to work on data: matching them, predicting and scoring. Knows no kernels.

pub mod evaluate;
pub mod forecast;
pub mod matching;
pub mod metrics;
pub mod score;
