//! Finds the kernels whose results last through a solve, such as an exponential integrator's φ functions.

use super::Input;
use super::buffers::pack;
use super::plan::{Kernel, Place, Plan, Stored};

impl Plan {
    /// For each kernel, whether it is in the forward pass of an operator, and reads nothing that changes from one
    /// evaluation to the next but the length of the solver's step.
    pub fn steady_kernels(&self) -> Vec<bool> {
        let is_operator = self.tensors.iter().any(|own| matches!(own.place, Place::Input { port: Input::State, .. }));
        let forward = if is_operator { self.forward_kernels() } else { 0 };
        let mut steady: Vec<bool> = self.tensors.iter().map(Stored::is_steady).collect();
        let visit = |(index, kernel): (usize, &Kernel)| {
            kernel.writes().for_each(|to| steady[to] = matches!(self.tensors[to].place, Place::Workspace { .. }));
            let is_steady = index < forward && kernel.tensors().into_iter().all(|tensor| steady[tensor]);
            kernel.writes().for_each(|to| steady[to] = is_steady);
            is_steady
        };
        self.kernels.iter().enumerate().map(visit).collect()
    }

    /// As [`Plan::pack`], but nothing overwrites what the `steady` kernels leave for the others.
    pub fn pack_around(&self, steady: &[bool], len: impl Fn(&Stored) -> usize) -> (Vec<usize>, usize) {
        let mut lifetimes = self.lifetimes(|kernel| kernel..=kernel, len);
        for (kernel, _) in self.kernels.iter().zip(steady).filter(|(_, is_steady)| !**is_steady) {
            for tensor in kernel.tensors() {
                if lifetimes[tensor].len > 0 && steady[*lifetimes[tensor].span.start()] {
                    lifetimes[tensor].span = 0..=self.kernels.len();
                }
            }
        }
        pack(&lifetimes)
    }
}

impl Stored {
    fn is_steady(&self) -> bool {
        use Input::{Constants, Theta};
        self.is_step()
            || matches!(self.place, Place::Weight(_) | Place::Table(_) | Place::Input { port: Theta | Constants, .. })
    }

    fn is_step(&self) -> bool {
        self.place == Place::Input { port: Input::Time, offset: 1 }
    }
}
