"""Times rollouts by ETDRK2, and their gradients to the first state, beside Exponax. It needs the `discoc` and `exponax` packages.

Both take the same steps with the same dealiasing, and the table ends with how far apart their results are.
Exponax stays in Fourier space from step to step (`RepeatedStepper`), which is its fastest way, and is compiled by `jax.jit`.
"""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import exponax
import jax
import jax.numpy as jnp
import numpy as np

import discoc
import discoc.jax

TURNS = 5
SECONDS = 0.5

COMMON = """
use std.spectral;
param steps = 1;
param share = 1.0;
solver { method: etdrk2, steps: steps }
block slope(x, a) { spectral_derivative(x, a, physical: true) }
"""
KURAMOTO_SIVASHINSKY = """
operator(u) { dealias(slope(-0.5 * time_step * dealias(u, share) ^ 2, 0), share) }
symbol(k) { time_step * (squared_wavenumber(true) - squared_wavenumber(true) ^ 2) }
"""
KOLMOGOROV = """
operator(vorticity) {
    let w = dealias(vorticity, share);
    let stream = inverse_laplacian(w, true);
    dealias(time_step * (slope(stream, 0) * slope(w, 1) - slope(stream, 1) * slope(w, 0) + constants()), share)
}
symbol(k) { time_step * (-0.01 * squared_wavenumber(true) - 0.1) }
"""


@dataclass
class System:
    name: str
    spec: str
    stepper: Any
    steps: int
    force: Any = None


def milliseconds(call: Callable[[], Any]) -> float:
    times = []
    end = time.perf_counter() + SECONDS
    while (began := time.perf_counter()) < end:
        call().block_until_ready()
        times.append(time.perf_counter() - began)
    return 1e3 * statistics.median(times)


def compare(system: System) -> None:
    stepper, steps = system.stepper, system.steps
    cells, rank = stepper.num_points, stepper.num_spatial_dims
    # Exponax keeps one mode fewer than two thirds.
    share = (cells // 3 - 0.5) / (cells / 2)
    operator = discoc.Spec.parse(COMMON + system.spec, steps=steps, share=share).compile(
        (cells,) * rank, 1, "periodic", constants=int(system.force is not None), spacing=stepper.dx, dt=steps * stepper.dt
    )
    start = exponax.ic.RandomTruncatedFourierSeries(rank, cutoff=5, max_one=True)(cells, key=jax.random.PRNGKey(0))
    rollouts = [lambda u: discoc.jax.step(operator, None, u, constants=system.force), exponax.RepeatedStepper(stepper, steps)]
    gradients = [jax.grad(lambda u, rollout=rollout: jnp.vdot(rollout(u), start)) for rollout in rollouts]
    for job, functions in [("rollout", rollouts), ("gradient", gradients)]:
        compiled = [jax.jit(lambda u, function=function: function(u)) for function in functions]
        ours, theirs = (function(start) for function in compiled)
        distance = jnp.linalg.norm(ours - theirs) / jnp.linalg.norm(theirs)
        turns = [[milliseconds(lambda function=function: function(start)) for function in compiled] for _ in range(TURNS)]  # type: ignore[misc]
        mine, other = np.min(turns, axis=0)
        print(f"| {system.name}, {steps} steps | {job} | {mine:.3g} | {other:.3g} | {other / mine:.1f}× | {distance:.0e} |", flush=True)


def main() -> None:
    print("| system | job | discoc, ms | Exponax, ms | ratio | relative distance |\n|---|---|--:|--:|--:|--:|")
    line = exponax.stepper.KuramotoSivashinskyConservative(1, 100.0, 256, 0.05)
    compare(System("Kuramoto-Sivashinsky, 256 cells", KURAMOTO_SIVASHINSKY, line, 500))
    plane = exponax.stepper.KolmogorovFlowVorticity(2, 2 * np.pi, 128, 0.01, diffusivity=0.01)
    force = -4 * jnp.cos(4 * exponax.make_grid(2, 2 * np.pi, 128)[1:])
    compare(System("Kolmogorov flow, 128²", KOLMOGOROV, plane, 100, force))


if __name__ == "__main__":
    main()
