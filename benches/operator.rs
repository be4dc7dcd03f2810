//! The operator through the public API: one du/dt, one frame, and a compile from a warm cache.

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use discoc::{Boundary, Domain, Result, Spec};

fn measure(criterion: &mut Criterion, name: &str, spec: &Spec, grid: &[usize]) -> Result<()> {
    let domain = Domain::new(grid, 2, &vec![Boundary::Wall; grid.len()])?;
    let operator = spec.compile(&domain)?;
    let (theta, u) =
        (operator.random_theta(0), (0..domain.state_len()).map(|cell| (cell as f32).sin()).collect::<Vec<_>>());
    // A failure would otherwise be timed as a very fast run.
    operator.step(&theta, &mut u.clone())?;

    let mut group = criterion.benchmark_group(format!("{name} {grid:?}"));
    group.sample_size(10).bench_function("compile", |bencher| bencher.iter(|| spec.compile(&domain)));
    group.throughput(Throughput::Elements(grid.iter().product::<usize>() as u64));
    group.bench_function("rate", |bencher| bencher.iter(|| operator.rate(&theta, &u)));
    group.bench_function("step", |bencher| bencher.iter(|| operator.step(&theta, &mut u.clone())));
    group.finish();
    Ok(())
}

fn measure_all(criterion: &mut Criterion) -> Result<()> {
    let paper = || Spec::load("disco")?.set("max_steps", 4);
    for grid in [&[1024][..], &[128, 128], &[96, 160], &[512, 512], &[1024, 1024], &[64, 64, 64]] {
        measure(criterion, "disco", &paper()?, grid)?;
    }
    for (parameter, value) in [("width", 4), ("width", 12), ("depth", 2)] {
        measure(criterion, &format!("disco {parameter}={value}"), &paper()?.set(parameter, value)?, &[128, 128])?;
    }
    measure(criterion, "quick", &Spec::load("quick")?, &[128, 128])
}

fn operators(criterion: &mut Criterion) {
    measure_all(criterion).expect("the shipped specs run");
}

criterion_group!(benches, operators);
criterion_main!(benches);
