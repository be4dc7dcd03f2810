"""Times calls through the Python package beside `discoc bench`, in turns."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

import discoc

TURNS = 5
SECONDS = 1.0


def milliseconds(call: Callable[[], object]) -> float:
    call()
    times = []
    end = time.perf_counter() + SECONDS
    while (began := time.perf_counter()) < end:
        call()
        times.append(time.perf_counter() - began)
    return 1e3 * statistics.median(times)


def compare(spec: str, shape: str, job: str, calls: dict[str, Callable[[], object]]) -> None:
    def bench() -> float:
        words = ["bench", spec, *shape.split(), "--boundary", "wall", "--jobs", job, "--seconds", str(SECONDS), "--json"]
        return float(json.loads(subprocess.check_output([sys.executable, "-m", "discoc", *words]))[f"{job}_ms"])

    turns = [[bench(), *map(milliseconds, calls.values())] for _ in range(TURNS)]
    rust, *others = map(statistics.median, zip(*turns))
    print(f"{Path(spec).stem} {shape}: {job} takes {rust:.4f} ms")
    for name, own in zip(calls, others):
        print(f"  {name}: {own:.4f} ms, which is {1e3 * (own - rust):+.0f} µs or {own / rust - 1:+.1%}")


def overhead() -> None:
    """On an operator that takes next to no time."""
    with TemporaryDirectory() as folder:
        spec = Path(folder, "decay.disco")
        spec.write_text("operator(u) { weight(1) * u }")
        f = discoc.Spec(spec).compile(16, 1, "wall")
        arrays = f.random_theta(), np.ones(f.shape, np.float32)
        tensors = [torch.from_numpy(own) for own in arrays]
        recorded = [own.clone().requires_grad_() for own in tensors]
        calls: dict[str, Callable[[], object]] = {
            "NumPy": lambda: f.rate(*arrays),
            "PyTorch": lambda: discoc.torch.rate(f, *tensors),
            "PyTorch, for a backward pass": lambda: discoc.torch.rate(f, *recorded),
        }
        compare(str(spec), "--grid 16 --fields 1", "eval", calls)


def gradients() -> None:
    f = discoc.Spec("disco").compile((128, 128), 2, "wall")
    theta = torch.from_numpy(np.stack([f.random_theta(seed) for seed in range(8)])).requires_grad_()
    u = torch.randn(8, *f.shape, requires_grad=True)
    cotangent = torch.randn(u.shape)
    calls: dict[str, Callable[[], object]] = {"PyTorch": lambda: torch.autograd.grad(discoc.torch.rate(f, theta, u), [theta, u], cotangent)}
    compare("disco", "--grid 128x128 --fields 2 --batch 8", "vjp", calls)


if __name__ == "__main__":
    overhead()
    gradients()
