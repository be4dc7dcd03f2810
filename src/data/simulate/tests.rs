use std::f64::consts::{PI, TAU};

use super::euler::EULER;
use super::flows::*;
use super::reactions::*;
use super::waves::*;
use super::*;
use crate::data::tests::open;

/// Runs `equation` on a unit box from `solution` at t = 0, and gives its largest distance from it at `time`.
fn deviation(
    equation: &Equation,
    grid: &[usize],
    values: &[f64],
    time: f64,
    solution: impl Fn(&[f64], f64) -> Vec<f64>,
) -> f64 {
    let mesh = Mesh { grid: grid.into(), cell_size: 1.0 / grid[0] as f64 };
    let state = |t: f64| {
        let centre = |cell: Vec<usize>| cell.iter().map(|&index| (index as f64 + 0.5) * mesh.cell_size).collect_vec();
        let cells = mesh.indices().map(|cell| solution(&centre(cell), t)).collect_vec();
        (0..cells[0].len()).flat_map(|field| cells.iter().map(move |cell| cell[field])).collect_vec()
    };
    let got = advance(&*(equation.physics)(mesh.clone(), values), state(0.0), time).unwrap();
    izip!(got, state(time)).fold(0.0, |largest, (got, want)| (got - want).abs().max(largest))
}

/// `measure` of a random first frame, and of the state ten frames later.
fn before_and_after(equation: &Equation, values: &[f64], measure: impl Fn(&[f64]) -> f64) -> [f64; 2] {
    let physics = (equation.physics)(Mesh { grid: vec![16, 24], cell_size: equation.cell_size }, values);
    let first = physics.initial(&mut ChaCha8Rng::seed_from_u64(1));
    let last = (0..10).fold(first.clone(), |u, _| advance(&*physics, u, equation.frame_time).unwrap());
    assert!(izip!(&first, &last).any(|(first, last)| (first - last).abs() > 0.05), "nothing moves");
    [measure(&first), measure(&last)]
}

#[test]
fn advection_diffusion_carries_and_damps_a_wave() {
    for rank in 1..=3 {
        let values = [0.01, 0.3, -0.2, 0.5];
        let wave = |x: &[f64], t: f64| {
            let phase: f64 = izip!(x, &values[1..], [1.0, 2.0, -1.0]).map(|(x, speed, k)| k * (x - speed * t)).sum();
            vec![(TAU * phase).sin() * (-0.01 * TAU * TAU * [1.0, 5.0, 6.0][rank - 1] * t).exp()]
        };
        assert!(deviation(&ADVECTION_DIFFUSION, &vec![8; rank], &values[..=rank], 0.7, wave) < 1e-12);
    }
}

#[test]
fn burgers_follows_the_cole_hopf_solution() {
    let solution = |x: &[f64], t: f64| {
        let wave = (-0.02 * TAU * TAU * t).exp();
        vec![0.04 * TAU * wave * (TAU * x[0]).sin() / (1.1 + wave * (TAU * x[0]).cos())]
    };
    assert!(deviation(&BURGERS, &[128], &[0.02], 0.5, solution) < 1e-6);
}

#[test]
fn shallow_water_keeps_its_volume_and_has_waves_of_the_right_speed() {
    let [before, after] = before_and_after(&SHALLOW_WATER, &[1.0, 4e-3], |u| u[..u.len() / 3].iter().sum());
    assert!((before - after).abs() < 1e-10);
    let ripple = |x: &[f64], t: f64| {
        let height = 1e-6 * (TAU * (x[1] - 1.5 * t)).sin();
        vec![1.0 + height, 0.0, 1.5 * height]
    };
    assert!(deviation(&SHALLOW_WATER, &[16, 16], &[2.25, 0.0], 0.3, ripple) < 1e-10);
}

#[test]
fn incompressible_flow_carries_a_taylor_green_vortex_and_keeps_its_energy() {
    let vortex = |at: &[f64], t: f64| {
        let (x, y, size) = (TAU * (at[0] - 0.4 * t), TAU * at[1], (-0.02 * TAU * TAU * t).exp());
        vec![0.4 + size * x.sin() * y.cos(), -size * x.cos() * y.sin()]
    };
    assert!(deviation(&INCOMPRESSIBLE, &[16, 16], &[0.01], 0.5, vortex) < 1e-7);
    let [before, after] = before_and_after(&INCOMPRESSIBLE, &[0.0], |u| u.iter().map(|u| u * u).sum());
    assert!((after / before - 1.0).abs() < 1e-4, "{before} becomes {after}");
}

#[test]
fn diffusion_reaction_follows_its_linear_and_its_uniform_solutions() {
    // With equal diffusivities, a small mode decays while the reaction shears (u, v).
    let mode = |x: &[f64], t: f64| {
        let size = 1e-5 * (PI * x[0]).cos() * (-0.05 * (32.0 * (PI / 32.0).sin()).powi(2) * t).exp();
        vec![size * (1.0 + t), size * t]
    };
    assert!(deviation(&DIFFUSION_REACTION, &[16, 4], &[0.05, 0.05, 0.0], 0.8, mode) < 1e-11);
    assert!(deviation(&DIFFUSION_REACTION, &[4, 4], &[0.1, 0.2, 0.125], 1.0, |_, _| vec![-0.5, -0.5]) < 1e-14);
}

#[test]
fn gray_scott_conserves_matter_when_closed_and_refills_when_empty() {
    let [before, after] = before_and_after(&GRAY_SCOTT, &[0.0, 0.0], |u| u.iter().sum());
    assert!((before - after).abs() < 1e-10);
    let refill = |_: &[f64], t: f64| vec![1.0 - 0.1 * (-0.04 * t).exp(), 0.0];
    assert!(deviation(&GRAY_SCOTT, &[4, 4], &[0.04, 0.06], 10.0, refill) < 1e-8);
}

#[test]
fn every_simulation_writes_frames_that_move_and_coefficients_that_differ() {
    let folder = tempfile::tempdir().unwrap();
    for Equation { name, coefficients, .. } in all().filter(|own| own.inputs.is_empty()) {
        let (path, request) = (
            folder.path().join(name),
            Request { name, grid: None, trajectories: 2, frames: 3, settings: &[], seed: 0 },
        );
        Simulation::new(&request).unwrap().write(&path, crate::base::outputs::Guard::QUIET, drop).unwrap();
        let data = open(&path, "").unwrap();
        let [first, last] = [0, 2].map(|frame| data.read(1, frame..frame + 1, &[0]).unwrap());
        assert!(crate::testing::relative_error(&last, &first) > 0.01, "{name}");
        let [first, second] = [0, 1].map(|trajectory| data.coefficients(trajectory).unwrap()[coefficients[0].name]);
        assert_ne!(first, second, "{name}");
    }
}

#[test]
fn the_heated_plate_damps_a_wave_and_follows_its_heater() {
    let physics = (plate::HEATED_PLATE.physics)(Mesh { grid: vec![32], cell_size: 1.0 / 32.0 }, &[0.01, 3.0, 2.0]);
    let wave = (0..32).map(|cell| (PI * (f64::from(cell) + 0.5) / 32.0).cos()).collect_vec();
    let got = advance(&*physics, [wave.clone(), vec![0.5; 32], vec![1.0; 32], vec![0.0]].concat(), 0.3).unwrap();
    let (damping, heat) = ((-0.005 * PI * PI * 0.3).exp(), 3.0 * (1.0 - (TAU * 0.6).cos()) / (TAU * 2.0));
    assert!(izip!(got, wave).all(|(got, wave)| (got - damping * wave - heat).abs() < 2e-5));
}

#[test]
fn kdv_carries_a_soliton_at_a_third_of_its_height() {
    let soliton =
        |x: &[f64], t: f64| vec![0.3 / ((0.1f64 / 2.5e-5).sqrt() / 2.0 * (x[0] - 0.4 - 0.1 * t)).cosh().powi(2)];
    assert!(deviation(&KORTEWEG_DE_VRIES, &[256], &[2.5e-5], 1.0, soliton) < 1e-7);
}

#[test]
fn kuramoto_sivashinsky_grows_long_waves_damps_short_ones_and_steepens_both() {
    let ripples = |x: &[f64], t: f64| {
        vec![[TAU, 2.0 * TAU].iter().map(|k| 1e-8 * (k * x[0]).sin() * ((k * k - 0.01 * k.powi(4)) * t).exp()).sum()]
    };
    assert!(deviation(&KURAMOTO_SIVASHINSKY, &[16], &[0.01], 0.05, ripples) < 1e-14);
    let mesh = Mesh { grid: vec![16], cell_size: TAU / 16.0 };
    let x = (0..16).map(|cell| f64::from(cell) * mesh.cell_size).collect_vec();
    let rate = (KURAMOTO_SIVASHINSKY.physics)(mesh, &[1.0]).rate(&x.iter().map(|x| x.sin()).collect_vec());
    assert!(izip!(x, rate).all(|(x, rate)| (rate + x.sin() * x.cos()).abs() < 1e-14));
}

#[test]
fn a_wave_travels_at_its_speed() {
    let wave = |x: &[f64], t: f64| {
        let phase = TAU * (3.0 * x[0] + 4.0 * x[1] - 5.0 * 1.2 * t);
        vec![phase.sin() + 0.5 * t, 0.5 - TAU * 5.0 * 1.2 * phase.cos()]
    };
    assert!(deviation(&WAVE, &[12, 12], &[1.2], 0.7, wave) < 1e-11);
}

#[test]
fn kolmogorov_flow_settles_on_its_laminar_solution_and_carries_its_vorticity() {
    let damping = 0.02 * TAU * TAU + 0.1;
    let laminar = |x: &[f64], t: f64| {
        let force = -TAU * (TAU * x[1]).cos();
        vec![force / damping * (1.0 - (-damping * t).exp()), force]
    };
    assert!(deviation(&KOLMOGOROV, &[16, 16], &[0.02, 0.1], 2.0, laminar) < 1e-7);
    // The stream function cos x + cos 2y has the velocity (-2 sin 2y, sin x).
    let mesh = Mesh { grid: vec![16, 16], cell_size: TAU / 16.0 };
    let places = mesh.indices().map(|cell| [0, 1].map(|axis| (cell[axis] as f64 + 0.5) * mesh.cell_size)).collect_vec();
    let vorticity = places.iter().map(|[x, y]| x.cos() + 4.0 * (2.0 * y).cos()).collect_vec();
    let physics = (KOLMOGOROV.physics)(mesh, &[0.0, 0.0]);
    let force = physics.initial(&mut ChaCha8Rng::seed_from_u64(0)).split_off(vorticity.len());
    let rate = physics.rate(&[vorticity, force].concat());
    assert!(izip!(places, rate).all(|([x, y], rate)| (rate - 6.0 * x.sin() * (2.0 * y).sin() + y.cos()).abs() < 1e-12));
}

#[test]
fn the_channel_gains_the_heat_that_its_heater_and_its_ends_account_for() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("channel.h5");
    let settings = [("diffusivity", "0.01"), ("speed", "0.3")].map(|(name, value)| (name.into(), value.into()));
    let grid = Some(&[24, 12][..]);
    let request = Request { name: "heated-channel", grid, trajectories: 2, frames: 30, settings: &settings, seed: 0 };
    Simulation::new(&request).unwrap().write(&path, crate::base::outputs::Guard::QUIET, drop).unwrap();
    let data = open(&path, "--inputs heater").unwrap();
    assert_eq!(data.description().shown_boundary(), ["fixed=300:outflow", "wall"]);
    assert_eq!(data.description().channels(), ["temperature", "flow", "heater"]);
    let flow = data.constants(1, &[1]).unwrap();
    // The heat above the inlet's, and how fast it changes.
    let budget = |frame: usize| {
        let values = data.read(1, frame..frame + 1, &[0, 2]).unwrap().into_iter().map(f64::from).collect_vec();
        let (u, heater) = values.split_at(24 * 12);
        assert_eq!(u.iter().positions(|u| u.is_nan()).collect_vec(), [132, 133, 144, 145, 156, 157]);
        let ends = (0..12).map(|row| 8.0 * (u[row] - 300.0) + 6.0 * f64::from(flow[row]) * (u[23 * 12 + row] - 300.0));
        let heat = u.iter().filter(|u| !u.is_nan()).map(|u| u - 300.0).sum::<f64>();
        [heat, heater.iter().sum::<f64>() - ends.sum::<f64>()]
    };
    let budgets = (5..30).map(budget).collect_vec();
    let gained = budgets[24][0] - budgets[0][0];
    let accounted: f64 = budgets.iter().tuple_windows().map(|(before, after)| 0.05 * (before[1] + after[1])).sum();
    assert!(gained.abs() > 10.0 && (gained / accounted - 1.0).abs() < 1e-3, "{gained}, but {accounted} came in");
}

/// The density in Sod's tube at t = 0.2, by the distance from its membrane.
fn sod(x: f64) -> f64 {
    let sound = 1.4f64.sqrt();
    match x / 0.2 {
        speed if speed < -sound => 1.0,
        speed if speed < -0.07027 => (5.0 / 6.0 - speed / sound / 6.0).powi(5),
        speed if speed < 0.92745 => 0.42632,
        speed if speed < 1.75216 => 0.26557,
        _ => 0.125,
    }
}

#[test]
fn euler_converges_to_sods_shock_tube_along_either_axis_without_new_extremes() {
    // Two tubes back to back make a periodic domain. The membrane that is looked at lies in its middle.
    let density = |grid: &[usize], axis: usize| {
        let len = grid[axis];
        let mesh = Mesh { grid: grid.into(), cell_size: 2.0 / len as f64 };
        let field =
            |left: f64, right: f64| mesh.indices().map(move |cell| if 2 * cell[axis] < len { left } else { right });
        let start = field(1.0, 0.125).chain(field(2.5, 0.25)).chain(vec![0.0; grid.len() * mesh.cells()]).collect();
        let end = (0..20).fold(start, |u, _| advance(&*(EULER.physics)(mesh.clone(), &[1.4]), u, 0.01).unwrap());
        end.into_iter().step_by(grid[axis + 1..].iter().product()).take(len).collect_vec()
    };
    let error = |density: &[f64]| {
        assert!(density.iter().all(|own| (0.125 - 1e-3..1.0 + 1e-3).contains(own)));
        let size = 2.0 / density.len() as f64;
        let cells = density.iter().enumerate().map(|(cell, own)| ((cell as f64 + 0.5) * size - 1.0, own));
        cells.filter(|(x, _)| x.abs() < 0.5).map(|(x, own)| size * (own - sod(x)).abs()).sum::<f64>()
    };
    let [coarse, fine] = [200, 800].map(|len| error(&density(&[len], 0)));
    // At a jump, no scheme does better than first order.
    assert!(fine < 2e-3 && fine < coarse / 3.0, "{coarse} and {fine}");
    for (grid, axis) in [([200, 4], 0), ([4, 200], 1)] {
        assert!((error(&density(&grid, axis)) / coarse - 1.0).abs() < 0.01);
    }
}

#[test]
fn euler_is_of_second_order_where_it_is_smooth_and_conserves_all() {
    let error = |len: usize| {
        let mesh = Mesh { grid: vec![len], cell_size: 1.0 / len as f64 };
        let state = |t: f64| {
            let density = (0..len).map(|cell| 1.0 + 0.2 * (TAU * (cell as f64 / len as f64 - t)).sin()).collect_vec();
            [density.clone(), density.iter().map(|own| 2.5 + own / 2.0).collect(), density].concat()
        };
        let got = advance(&*(EULER.physics)(mesh, &[1.4]), state(0.0), 0.25).unwrap();
        izip!(got, state(0.25)).map(|(got, want)| (got - want).abs()).sum::<f64>() / len as f64
    };
    assert!(error(64) / error(128) > 3.6);
    for field in 0..4 {
        let [before, after] =
            before_and_after(&EULER, &[1.3], |u| u.chunks(u.len() / 4).nth(field).unwrap().iter().sum());
        assert!((before - after).abs() < 1e-10);
    }
}

#[test]
fn random_equations_stay_bounded() {
    for family in &random::FAMILIES {
        let request =
            Request { name: family.name, grid: Some(&[48]), trajectories: 1, frames: 20, settings: &[], seed: 0 };
        let simulation = Simulation::new(&request).unwrap();
        for index in 0..40 {
            let frames = simulation.trajectory(index).unwrap();
            assert!(frames[19].iter().all(|value| value.abs() < 10.0), "{} {index}", family.name);
        }
    }
}
