//! Reports: one HTML page that needs no network, and its figures as SVG files. All text is escaped by `maud`.

mod chart;
mod colours;
mod diagram;
mod endurance;
mod equation;
mod experiment;
mod model;
mod operators;
mod page;
mod pictures;
mod ruler;
mod scale;
mod sweep;

pub use equation::of_equation;
pub use experiment::of_experiment;
pub use model::{of_model, of_run};
pub use page::require_html;
pub use sweep::of_sweep;
