//! Kernels that a solve runs once.

use crate::backend::cpu::Cpu;
use crate::backend::{Backend, Call, Pass, Ports, Shared, Sums};
use crate::graph::{Input, Output};
use crate::testing::{domain, noise, spec};

#[test]
fn steady_kernels_run_again_for_another_step_or_another_loan_and_not_for_another_state() {
    let spec =
        spec("operator(u) { u ^ 2 } symbol(k) { -exp(weight(1)) * k[0] ^ 2 } solver { method: etdrk2, steps: 1 }");
    let (domain, cpu) = (domain(&[24], 1, "p"), Cpu::default());
    let plan = spec.operator(&domain).unwrap().network.for_solver().lower(None).unwrap().plan;
    let program = cpu.compile(&plan, Sums::OfEachSample).unwrap();
    let run = |workspace: &mut _, has_same_parameters, seed, theta: f32, step: f32| {
        let (state, theta, time, mut result) = (noise(24, seed), [theta], [0.0, step], vec![0.0; 24]);
        let ports = Ports::<Cpu>::new(Input::State, &state).reading(Input::Theta, &theta).reading(Input::Time, &time);
        let call = Call { has_same_parameters, ..ports.writing(Output::Result, &mut result).within(workspace) };
        cpu.run(&program, Pass::Forward, &mut [call], Shared::weights(&[])).unwrap();
        result
    };
    let lend = || cpu.workspace(&program, 1).unwrap();
    let afresh = |seed, theta, step| run(&mut lend(), false, seed, theta, step);
    let mut workspace = lend();
    for (seed, step) in [(0, 0.5), (1, 0.5), (1, 0.25), (2, 0.25)] {
        assert_eq!(run(&mut workspace, true, seed, 0.3, step), afresh(seed, 0.3, step));
    }
    // Only a broken promise shows that they are skipped.
    assert_ne!(run(&mut workspace, true, 2, 0.9, 0.25), afresh(2, 0.9, 0.25));
    drop(workspace);
    assert_eq!(run(&mut lend(), true, 2, 0.9, 0.25), afresh(2, 0.9, 0.25));
}
