//! What discoc itself gets for the state that `selftest.c` makes.

use std::f64::consts::TAU;

use itertools::Itertools;

use super::floats;
use crate::backend::zeros;
use crate::data::simulate::Mesh;
use crate::domain::Domain;
use crate::model::Model;
use crate::model::cpu::{CompiledOperator, Parameters};
use crate::model::scaling::{Units, convert};
use crate::{Error, Result};

const SAMPLES: usize = 64;

/// `units` are those of the fields, and of the constant fields.
pub fn blanks(
    operator: &Model,
    domain: &Domain,
    units: [&[Units]; 2],
    theta: &[f32],
    learned: &[&[f32]],
) -> Result<[(&'static str, String); 3]> {
    let mesh = Mesh { grid: domain.grid.clone(), cell_size: 1.0 };
    let turns = mesh
        .indices()
        .map(|cell| cell.iter().zip(&domain.grid).map(|(&index, &len)| index as f64 / len as f64).sum::<f64>())
        .collect_vec();
    let [u, constants] = units.map(|units| {
        let wave = |((field, own), turns): ((usize, &Units), &f64)| {
            (own.offset + own.scale * (0.25 + 0.5 * (TAU * turns + field as f64).sin())) as f32
        };
        convert(&units.iter().enumerate().cartesian_product(&turns).map(wave).collect_vec(), units, Units::standardise)
    });
    let (compiled, mut u, mut du) =
        (CompiledOperator::new(operator.spec.operator(domain)?)?, u?, zeros(domain.state_len())?);
    let parameters = Parameters { theta, constants: &constants?, learned };
    compiled.rate(0.0, &u, parameters, &mut du, true)?;
    compiled.advance(&mut u, parameters, true, |_, _, _| {}).map_err(|fault| match fault {
        Error::NotFinite { .. } => Error::Invalid("this operator blows up within one step from a smooth wave".into()),
        other => other,
    })?;
    let du = convert(&du, units[0], |own, rate| (own.scale * f64::from(rate) / domain.time_step()) as f32)?;
    let (u, places) =
        (convert(&u, units[0], Units::restore)?, (0..SAMPLES).map(|sample| sample * 2_654_435_761 % du.len()));
    Ok([
        ("PLACES", places.clone().join(", ")),
        ("RATES", floats(places.clone().map(|place| du[place]))),
        ("NEXT", floats(places.map(|place| u[place]))),
    ])
}
