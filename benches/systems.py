"""Periodic systems on a line that discoc has no simulator for, solved in NumPy. Each trajectory has its own coefficients."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
TRAJECTORIES, FRAMES, CELLS = 64, 32, 128
WAVENUMBERS = np.fft.rfftfreq(CELLS, 1 / CELLS)


class System(NamedTuple):
    """On a line of length 2π. A state is `[field, trajectory, cell]`."""

    start: list[Array]
    rate: Callable[..., list[Array]]
    frame_time: float


def derivative(u: Array, degree: int = 1) -> Array:
    return np.fft.irfft((1j * WAVENUMBERS) ** degree * np.fft.rfft(u))


def smooth(random: np.random.Generator) -> Array:
    """Five waves, within ±1."""
    modes = random.normal(size=(TRAJECTORIES, 6, 2)) @ [1, 1j] * (np.arange(6) > 0)
    u = np.fft.irfft(modes, CELLS)
    return u / np.abs(u).max(axis=1, keepdims=True)


def between(random: np.random.Generator, least: float, most: float) -> Array:
    return random.uniform(least, most, (TRAJECTORIES, 1))


def brusselator(random: np.random.Generator) -> System:
    a, b = between(random, 0.8, 1.2), between(random, 2.2, 3.0)

    def rate(u: Array, v: Array) -> list[Array]:
        return [0.02 * derivative(u, 2) + a - (b + 1) * u + u * u * v, 0.05 * derivative(v, 2) + b * u - u * u * v]

    return System([a + 0.5 * smooth(random), b / a + 0.5 * smooth(random)], rate, 0.15)


def ginzburg_landau(random: np.random.Generator) -> System:
    b, c = between(random, 0.5, 2.0), between(random, -1.5, -0.5)

    def rate(u: Array, v: Array) -> list[Array]:
        z, z_xx = u + 1j * v, derivative(u, 2) + 1j * derivative(v, 2)
        change = z + 0.01 * (1 + 1j * b) * z_xx - (1 + 1j * c) * np.abs(z) ** 2 * z
        return [change.real, change.imag]

    return System([smooth(random), smooth(random)], rate, 0.15)


def keller_segel(random: np.random.Generator) -> System:
    attraction = between(random, 0.1, 0.2)

    def rate(u: Array, c: Array) -> list[Array]:
        return [derivative(0.03 * derivative(u) - attraction * u * derivative(c)) + u * (1 - u), 0.05 * derivative(c, 2) + u - c]

    return System([1 + 0.5 * smooth(random), 1 + 0.3 * smooth(random)], rate, 0.15)


def buckley_leverett(random: np.random.Generator) -> System:
    mobility, viscosity = between(random, 0.5, 2.0), between(random, 0.03, 0.06)

    def rate(u: Array) -> list[Array]:
        return [derivative(viscosity * derivative(u) - u * u / (u * u + mobility * (1 - u) ** 2))]

    return System([0.5 + 0.4 * smooth(random)], rate, 0.03)


SYSTEMS = {own.__name__.replace("_", "-"): own for own in (brusselator, ginzburg_landau, keller_segel, buckley_leverett)}


def trajectories(name: str, seed: int) -> Array:
    """`[trajectory, time, field, cell]`, by 30 steps of RK4 a frame."""
    system = SYSTEMS[name](np.random.default_rng(seed))
    step, frames = system.frame_time / 30, [np.array(system.start)]

    def rate(u: Array) -> Array:
        return np.array(system.rate(*u))

    while len(frames) < FRAMES:
        u = frames[-1]
        for _ in range(30):
            first = rate(u)
            second = rate(u + step / 2 * first)
            third = rate(u + step / 2 * second)
            u = u + step / 6 * (first + 2 * second + 2 * third + rate(u + step * third))
        frames.append(u)
    return np.array(frames).transpose(2, 0, 1, 3)
