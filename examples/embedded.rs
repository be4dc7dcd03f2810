//! Writes a spec inside a Rust program, binds a parameter, compiles it and steps a state.

use std::f32::consts::TAU;

use discoc::{Boundary, Domain, disco};

const CELLS: usize = 128;

fn main() -> discoc::Result<()> {
    let spec = disco! {
        use std.stencils;
        param method = bosh3;

        operator(u) {
            weight(1) as diffusivity * laplacian(u) - weight(1) as speed * derivative(u, 0)
        }
        solver { method: method }
    }?;
    let operator = spec.set("method", "dopri5")?.compile(&Domain::new(&[CELLS], 1, &[Boundary::Periodic])?)?;
    for slice in operator.layout() {
        println!("θ[{:?}] is `{}`", slice.range(), slice.name());
    }

    let (diffusivity, speed, wavenumber) = (0.4, 1.5, TAU / CELLS as f32);
    let wave = |cell: usize, t: f32| {
        (-diffusivity * wavenumber.powi(2) * t).exp() * (wavenumber * (cell as f32 - speed * t)).sin()
    };
    let mut u: Vec<f32> = (0..CELLS).map(|cell| wave(cell, 0.0)).collect();
    for frame in 1..=5 {
        let steps = operator.step(&[diffusivity, speed], &mut u)?;
        let error = u.iter().enumerate().map(|(cell, u)| (u - wave(cell, frame as f32)).abs()).fold(0.0, f32::max);
        println!("frame {frame}: {} solver steps, {error:.1e} from the exact solution", steps[0].taken);
    }
    Ok(())
}
