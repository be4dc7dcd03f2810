//! Standardisation: between physical units and those that the networks see.

/// Added to each deviation, as in the paper.
const FLOOR: f64 = 1e-7;

/// `physical = offset + scale * standard`, for one field.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Units {
    pub offset: f64,
    pub scale: f64,
}

impl Units {
    /// The mean and the deviation (with n - 1) of `values`.
    fn of(values: &[f32]) -> Units {
        let offset = sum(values, |value| value) / values.len() as f64;
        let variance = sum(values, |value| (value - offset).powi(2)) / (values.len() - 1).max(1) as f64;
        Units { offset, scale: variance.sqrt() }
    }

    pub fn standardise(self, physical: f32) -> f32 {
        ((f64::from(physical) - self.offset) * self.scale.recip()) as f32
    }

    pub fn restore(self, standard: f32) -> f32 {
        (self.offset + self.scale * f64::from(standard)) as f32
    }
}

/// In eight lanes, so that it vectorises.
pub fn sum(values: &[f32], term: impl Fn(f64) -> f64) -> f64 {
    let mut lanes = [0.0; 8];
    for chunk in values.chunks(8) {
        lanes.iter_mut().zip(chunk).for_each(|(lane, &value)| *lane += term(value.into()));
    }
    lanes.iter().sum()
}

/// Each field's units for the hypernetwork and for the solver.
pub struct Scaling {
    pub context: Vec<Units>,
    pub state: Vec<Units>,
}

impl Scaling {
    /// The paper's two steps: each field over time and space, then its last frame again over space.
    pub fn per_field(context: &[f32], fields: usize, cells: usize) -> Scaling {
        let both = context.chunks(context.len() / fields).map(|field| {
            let (whole, last) = (Units::of(field), Units::of(&field[field.len() - cells..]));
            let outer = whole.scale + FLOOR;
            (Units { scale: outer, ..whole }, Units { scale: last.scale + FLOOR * outer, ..last })
        });
        let (context, state) = both.unzip();
        Scaling { context, state }
    }
}

/// Converts `[field, ..]` values, each field by its own units.
pub fn convert(values: &[f32], units: &[Units], convert: impl Fn(Units, f32) -> f32) -> Vec<f32> {
    let mut converted = Vec::with_capacity(values.len());
    for (field, &units) in values.chunks(values.len() / units.len()).zip(units) {
        converted.extend(field.iter().map(|&value| convert(units, value)));
    }
    converted
}
