//! Step-size control, after Hairer, Nørsett and Wanner, Solving ODEs I, section II.4, with torchdiffeq's constants
//! so that imported models take the steps they were trained with.
//!
//! It lies below the solver because a GPU runs it between kernels. `kernels/control.h` is the same in C, for GPUs
//! and exported libraries, and the test below holds the two together bit for bit.

use bytemuck::{Pod, Zeroable};

use crate::config::solver::Settings;

pub const HEADER: &str = include_str!("kernels/control.h");

const SAFETY: f64 = 0.9;
const LEAST_GROWTH: f64 = 0.2;
const MOST_GROWTH: f64 = 10.0;
/// A step this near the end goes all the way, so that rounding leaves no sliver of a last step.
pub const SLACK: f64 = 1.0 + 1e-4;

/// The times that a solve runs between, in frames. It may run backwards.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Interval {
    pub start: f64,
    pub end: f64,
}

impl Interval {
    pub const FRAME: Interval = Interval { start: 0.0, end: 1.0 };

    pub fn length(self) -> f64 {
        self.end - self.start
    }

    pub fn reversed(self) -> Interval {
        Interval { start: self.end, end: self.start }
    }
}

/// What a solver's settings come to.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Policy {
    pub rtol: f64,
    pub atol: f64,
    /// As a share of an interval of about a frame, or less.
    pub shortest: f64,
    pub order: u32,
    pub is_fixed: u32,
}

impl Policy {
    pub fn new(settings: &Settings) -> Policy {
        Policy {
            rtol: settings.rtol,
            atol: settings.atol.max(f32::MIN_POSITIVE.into()),
            shortest: 1.0 / settings.fixed_steps().unwrap_or(settings.max_steps) as f64,
            order: settings.method.order as u32,
            is_fixed: settings.fixed_steps().is_some().into(),
        }
    }
}

/// What is measured. The first two find the length of the first step.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
pub enum Phase {
    /// The first slope.
    Slope,
    /// How that changes over a short Euler step.
    Curvature,
    /// The estimated error of a step that has been tried.
    Step,
}

/// Root mean squares, with each value over its tolerance.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Norms {
    pub of_terms: f64,
    /// It is NaN if the state is not finite. Only [`Phase::Slope`] needs more of it than that.
    pub of_state: f64,
}

/// One sample's way through an interval. Places and steps are shares of it, and flags are 0 or 1.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Control {
    pub interval: Interval,
    pub progress: f64,
    /// The one to try next.
    pub step: f64,
    /// The start and the length of the step that was last accepted.
    last_progress: f64,
    last_step: f64,
    first_slope: f64,
    pub is_active: u32,
    pub is_accepted: u32,
    is_last: u32,
    can_shrink: u32,
    pub has_failed: u32,
    pub taken: u32,
    pub rejected: u32,
    pub forced: u32,
}

impl Control {
    /// Its size, in floats.
    pub const WORDS: usize = size_of::<Control>() / 4;

    pub fn new(policy: &Policy, interval: Interval) -> Control {
        let mut control = Control { interval, is_active: 1, ..Control::zeroed() };
        control.plan(policy, 0.0);
        control
    }

    /// After one more fixed step, unless that leaves a state which is not finite. So no device need be asked.
    pub fn foreseen(mut self, policy: &Policy) -> Control {
        self.is_accepted = 0;
        if self.is_active > 0 {
            self.decide(policy, Phase::Step, Norms { of_terms: 0.0, of_state: 0.0 });
        }
        self
    }

    /// For going through the step that it has just accepted again. If it accepted none, the sample sits that out.
    pub fn repeating(self) -> Control {
        Control { progress: self.last_progress, step: self.last_step, is_active: self.is_accepted, ..self }
    }

    /// The length of the step, in time.
    pub fn h(&self) -> f64 {
        self.step * self.interval.length()
    }

    /// At a share of the step.
    pub fn time(&self, fraction: f64) -> f64 {
        self.interval.start + (self.progress + self.step * fraction) * self.interval.length()
    }

    /// The factor on the terms that are measured.
    pub fn scale(&self, phase: Phase) -> f64 {
        if phase == Phase::Step { self.h() } else { self.interval.length() }
    }

    pub fn decide(&mut self, policy: &Policy, phase: Phase, Norms { of_terms, of_state }: Norms) {
        let is_finite = !of_state.is_nan();
        let root = 1.0 / f64::from(policy.order);
        match phase {
            Phase::Slope => {
                self.is_active = is_finite.into();
                self.has_failed = (!is_finite).into();
                self.first_slope = of_terms;
                self.step =
                    if of_state < 1e-5 || of_terms < 1e-5 { 1e-6 } else { (0.01 * of_state / of_terms).min(1.0) };
            }
            Phase::Curvature => {
                let guess = (0.01 / self.first_slope.max(of_terms / self.step)).powf(root);
                self.plan(policy, guess.min(100.0 * self.step));
            }
            Phase::Step => {
                let is_accurate = of_terms <= 1.0 && is_finite;
                // A step within tolerance never shortens the next.
                let least = if of_terms < 1.0 { 1.0 } else { LEAST_GROWTH };
                let growth =
                    if is_finite { (SAFETY * of_terms.powf(-root)).max(least).min(MOST_GROWTH) } else { LEAST_GROWTH };
                if !is_accurate && self.can_shrink > 0 {
                    self.is_accepted = 0;
                    self.rejected += 1;
                } else {
                    self.last_progress = self.progress;
                    self.last_step = self.step;
                    self.progress = if self.is_last > 0 { 1.0 } else { self.progress + self.step };
                    self.is_accepted = is_finite.into();
                    self.is_active = (is_finite && self.is_last == 0).into();
                    self.has_failed = (!is_finite).into();
                    self.taken += 1;
                    self.forced += u32::from(!is_accurate);
                }
                self.plan(policy, if policy.is_fixed > 0 { 0.0 } else { self.step * growth });
            }
        }
    }

    fn plan(&mut self, policy: &Policy, wanted: f64) {
        let shortest = policy.shortest / self.interval.length().abs().round().max(1.0);
        let step = wanted.max(shortest);
        let remaining = 1.0 - self.progress;
        let is_last = step * SLACK >= remaining;
        self.is_last = is_last.into();
        self.step = if is_last { remaining } else { step };
        self.can_shrink = (if is_last { step.min(remaining / SLACK) } else { step } > shortest).into();
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::backend::toolchain::Toolchain;

    proptest! {
        #![proptest_config(crate::testing::seeded(300))]

        #[test]
        fn the_header_decides_as_rust_does(
            max_steps in 1..60usize,
            is_fixed: bool,
            end in prop_oneof![Just(0.25), 1.0..4.0],
            exponents in prop::collection::vec(prop_oneof![20 => -7.0..1.5, 1 => Just(f64::NAN), 1 => Just(-400.0), 1 => Just(400.0)], 80),
            blow_up in 0..200usize,
        ) {
            let source = format!(
                "#include <math.h>\n#define INLINE static\n{HEADER}
                double run(Control *c, const Policy *policy, int phase, Norms norms) {{
                    if (phase < 0) *c = new_control(policy, c->start, c->end); else decide(c, policy, phase, norms);
                    return time_at(c, 0.75) + scale_of(c, phase);
                }}"
            );
            let file = Toolchain::new("kernel.c", &["-ffp-contract=off"]).unwrap().library(&source).unwrap();
            // SAFETY: the library was just built from the text above, which gives `run` this type.
            let library = unsafe { libloading::Library::new(&file.path) }.unwrap();
            let run = unsafe { library.get::<extern "C" fn(&mut Control, &Policy, i32, Norms) -> f64>("run") }.unwrap();

            let policy = Policy::new(&Settings { max_steps, steps: is_fixed.then_some(max_steps), ..Settings::default() });
            let mut in_rust = Control::new(&policy, Interval { start: 0.75, end });
            let mut in_c = Control { interval: in_rust.interval, ..Control::zeroed() };
            run(&mut in_c, &policy, -1, Norms { of_terms: 0.0, of_state: 0.0 });
            let phases = [Phase::Slope, Phase::Curvature].into_iter().filter(|_| !is_fixed).chain([Phase::Step; 78]);
            for (index, (phase, exponent)) in phases.zip(exponents).enumerate() {
                let norms = Norms { of_terms: 10f64.powf(exponent), of_state: if index == blow_up { f64::NAN } else { 3.0 } };
                in_rust.decide(&policy, phase, norms);
                let times = run(&mut in_c, &policy, phase as i32, norms);
                prop_assert_eq!(bytemuck::bytes_of(&in_c), bytemuck::bytes_of(&in_rust), "{:?}\n{:?}", in_c, in_rust);
                prop_assert_eq!(times, in_rust.time(0.75) + in_rust.scale(phase));
            }
        }
    }
}
