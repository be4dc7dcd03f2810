use super::*;
use crate::backend::cpu::Cpu;
use crate::config::Tableau;

/// u' = -2 t u², so u(1) = u(0) / (1 + u(0)).
fn riccati(t: f64, u: &[f32], du: &mut [f32]) -> Result<()> {
    du.iter_mut().zip(u).for_each(|(du, u)| *du = -2.0 * t as f32 * u * u);
    Ok(())
}

/// The start and the length of each step.
type Spans = Vec<(f64, f64)>;

/// Writes du/dt, given t and u.
struct Function<F>(F);

impl<F: FnMut(f64, &[f32], &mut [f32]) -> Result<()>> RightHandSide<Cpu> for Function<F> {
    fn evaluate(&mut self, _: &Cpu, at: &Point<Cpu>, slope: &mut [f32]) -> Result<()> {
        self.0(at.time[0].into(), at.state, slope)
    }
}

fn solve_over(
    interval: Interval,
    settings: Settings,
    u: &[f32],
    mut rate: impl FnMut(f64, &[f32], &mut [f32]) -> Result<()>,
) -> Result<(Vec<f32>, Steps, Spans)> {
    let cpu = Cpu::default();
    let mut u = u.to_vec();
    let mut tape = vec![];
    let mut calls = 0;
    let mut rhs = Function(|t, u: &[f32], du: &mut [f32]| rate(t, u, du).map(|()| calls += 1));
    let mut solver = Solver::new(&cpu, &settings, Extent { samples: 1, len: u.len() }, false)?;
    let steps = all_finite(solver.advance(&cpu, &mut rhs, &mut u, &[interval], Some(&mut tape))?.outcomes(&cpu)?)?[0];
    assert_eq!(steps.evaluations, calls);
    Ok((
        u,
        steps,
        tape.iter().map(|step| step.controls[0].repeating()).map(|step| (step.time(0.0), step.h())).collect(),
    ))
}

fn solve(
    settings: Settings,
    u: &[f32],
    rate: impl FnMut(f64, &[f32], &mut [f32]) -> Result<()>,
) -> Result<(Vec<f32>, Steps, Spans)> {
    solve_over(Interval::FRAME, settings, u, rate)
}

#[test]
fn any_interval_is_solved_in_either_direction() {
    let exact = |t: f64| [(3.0 / (1.0 + 3.0 * t * t)) as f32];
    let interval = Interval { start: 0.5, end: 2.0 };
    for settings in [Settings { max_steps: 1000, ..method("dopri5") }, method("rk4")] {
        for interval in [interval, interval.reversed()] {
            let (u, ..) = solve_over(interval, settings, &exact(interval.start), riccati).unwrap();
            crate::testing::assert_close(&u, &exact(interval.end), 1e-4);
        }
    }
}

fn method(name: &str) -> Settings {
    Settings { method: Tableau::named(name).unwrap(), ..Settings::default() }
}

/// The order that halving the step shows, for a point that turns by `angle` at a rate that grows with time and,
/// if `nonlinear`, with its distance from the centre.
fn measured_order(name: &str, steps: usize, angle: f32, nonlinear: bool) -> f64 {
    let spin = |t: f64, u: &[f32], du: &mut [f32]| {
        let rate = angle * (0.5 + t as f32) * if nonlinear { u[0] * u[0] + u[1] * u[1] } else { 1.0 };
        du.copy_from_slice(&[-rate * u[1], rate * u[0]]);
        Ok(())
    };
    let error = |steps| {
        let (u, ..) = solve(Settings { steps: Some(steps), ..method(name) }, &[1.0, 0.0], spin).unwrap();
        f64::from((u[0] - angle.cos()).hypot(u[1] - angle.sin()))
    };
    (error(steps) / error(2 * steps)).log2()
}

#[test]
fn each_method_shows_its_order() {
    // Few enough steps to stay above rounding, and enough to be in the asymptotic range.
    for (name, order, steps) in
        [("euler", 1, 2000), ("heun", 2, 200), ("rkc", 2, 100), ("bosh3", 3, 40), ("rk4", 4, 20), ("dopri5", 5, 8)]
    {
        assert_eq!(method(name).method.order, order);
        let linear = measured_order(name, steps, 4.0, false);
        assert!((linear - order as f64).abs() < 0.2, "{name} converges with order {linear:.2}");
        // Here dopri5's leading error term is so small that it looks better than its order in 32 bits.
        let nonlinear = measured_order(name, steps, 4.0, true);
        assert!(nonlinear > order as f64 - 0.35, "{name} converges with order {nonlinear:.2}");
    }
}

#[test]
fn error_estimates_vanish_for_polynomials_below_the_order() {
    for method in Tableau::all().filter(|method| !method.error.is_empty()) {
        let times = method.a.iter().map(|weights| weights.iter().sum::<f64>()).chain([1.0]);
        let estimate =
            |power| times.clone().zip(method.error).map(|(t, weight)| weight * t.powi(power)).sum::<f64>().abs();
        // An embedded pair estimates the error of the order below its own, but `rkc` that of its own.
        let first_seen = method.order as i32 - i32::from(method.name != "rkc");
        assert!((0..first_seen).all(|power| estimate(power) < 1e-15), "{}", method.name);
        assert!(estimate(first_seen) > 1e-5, "{}", method.name);
    }
}

#[test]
fn adaptive_steps_meet_the_tolerance_and_end_on_one() {
    for name in ["bosh3", "dopri5"] {
        let (u, steps, spans) = solve(Settings { max_steps: 1000, ..method(name) }, &[3.0; 700], riccati).unwrap();
        assert!(u.iter().all(|u| (u - 0.75).abs() < 5e-5), "{name}: {}", u[0]);
        assert_eq!((steps.forced, steps.taken), (0, spans.len()));
        assert!(steps.taken < 100);
        assert!(spans.windows(2).all(|pair| pair[0].0 + pair[0].1 == pair[1].0));
        assert_eq!(spans.last().map(|(t, h)| t + h), Some(1.0));
    }
}

#[test]
fn steps_that_cannot_shrink_are_forced_and_counted() {
    for max_steps in [1, 3, 7] {
        let (_, steps, _) =
            solve(Settings { max_steps, rtol: 1e-12, atol: 0.0, ..method("bosh3") }, &[1.0], riccati).unwrap();
        assert_eq!(steps, Steps { taken: max_steps, rejected: 0, forced: max_steps, evaluations: 2 + 3 * max_steps });
    }
}

#[test]
fn a_sudden_change_is_rejected_then_resolved() {
    let ramp = |t: f64, _: &[f32], du: &mut [f32]| {
        du.fill(100.0 * (t as f32 - 0.6).max(0.0).powi(2));
        Ok(())
    };
    let (u, steps, _) = solve(Settings { max_steps: 10_000, ..method("bosh3") }, &[1.0], ramp).unwrap();
    assert!(steps.rejected > 0 && steps.forced == 0, "{steps:?}");
    assert!((u[0] - (1.0 + 6.4 / 3.0)).abs() < 1e-3, "{u:?}");
}

#[test]
fn a_state_at_rest_stays_there() {
    let (u, steps, _) = solve(method("bosh3"), &[0.0; 5], riccati).unwrap();
    assert_eq!((u, steps.forced, steps.rejected), (vec![0.0; 5], 0, 0));
}

#[test]
fn a_blow_up_is_reported_near_its_time() {
    // u' = u² from 2 has a pole at t = 0.5.
    let square = |_: f64, u: &[f32], du: &mut [f32]| {
        du[0] = u[0] * u[0];
        Ok(())
    };
    for name in ["bosh3", "rk4"] {
        let fault = solve(method(name), &[2.0], square).unwrap_err();
        assert!(matches!(fault, Error::NotFinite { time, .. } if (0.5..0.7).contains(&time)), "{name}: {fault}");
    }
    assert!(matches!(solve(method("bosh3"), &[f32::NAN], square), Err(Error::NotFinite { time: 0.0, .. })));
}
