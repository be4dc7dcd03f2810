//! Transforms that cancel, and those that only seem to. Stock Luminal takes the graph before any pass.

use super::{Inputs, Target};
use crate::backend::cpu::Isa;
use crate::graph::plan::Work;
use crate::testing::{assert_close, domain, spec};

/// The transforms of whole fields that are left of `outer(inner)`, which would take four.
#[track_caller]
fn transforms(inner: &str, grid: &[usize], boundary: &str) -> usize {
    let text = format!("use std.spectral; operator(u) {{ multiplier({inner}, 1 + wavenumber(0), wavenumber(0) - 1) }}");
    let (spec, domain) = (spec(&text), domain(grid, 2, boundary));
    let inputs = Inputs::random(&spec, &domain);
    assert_close(&inputs.fused(&spec, &domain, Target::Cpu(Isa::Baseline)), &inputs.stock(&spec, &domain), 1e-5);
    let plan = spec.operator(&domain).unwrap().network.lower(None).unwrap().plan;
    plan.kernels.iter().filter(|kernel| matches!(kernel.work, Work::Transform { .. })).count() / grid.len()
}

#[test]
fn the_spectrum_of_a_real_field_is_not_found_twice() {
    for (inner, grid, boundary) in [
        ("spectral_derivative(dealias(u), 0, 3)", &[8][..], "p"),
        ("spectral_derivative(inverse_laplacian(u), 0)", &[6, 4], "p"),
        ("multiplier(u, exp(weight(2) * abs(wavenumber(0))), sin(wavenumber(0, true)))", &[4, 5], "p"),
        ("spectral_derivative(u, 0)", &[4, 3], "pw"),
        ("multiplier(u, wavenumber(0))", &[5], "w"),
    ] {
        assert_eq!(transforms(inner, grid, boundary), 2, "{inner}");
    }
}

#[test]
fn a_spectrum_that_no_real_field_has_still_passes_through_one() {
    for (inner, grid, boundary) in [
        ("multiplier(u, 0, 1)", &[8][..], "p"),
        // It turns the wave that alternates from cell to cell, which cannot turn.
        ("multiplier(u, 0, wavenumber(0))", &[8], "p"),
        ("multiplier(u, wavenumber(0))", &[6, 4], "p"),
        ("multiplier(u, exp(wavenumber(0, true)))", &[5, 4], "p"),
        ("multiplier(u, 0, tanh(1 / wavenumber(0, true)))", &[6, 4], "p"),
        ("spectral_derivative(u, 0)", &[5], "w"),
    ] {
        assert_eq!(transforms(inner, grid, boundary), 4, "{inner}");
    }
}
