import json
import os
import subprocess
import sys

import numpy as np
import pytest

import discoc

# Small enough to compile in a moment, and with a slice of θ, a learned layer and a hypernetwork.
SMALL = """
param context = 3;
operator(u) { u |> conv(4) as lift |> gelu |> conv(fields, weights: learned) as project }
hypernetwork(frames) { frames |> difference |> conv(4) |> gelu |> mean(time, space) }
head(token) { token |> theta }
solver { method: heun, steps: 2 }
"""


def heat(times, cells=32, diffusivity=0.1, speed=0.5, seed=0):
    """An exact solution of u_t = diffusivity u_xx - speed u_x on a circle, as [time, x], and its x."""
    x = np.arange(cells) * 2 * np.pi / cells
    phases = np.random.default_rng(seed).uniform(0, 2 * np.pi, 3)
    t = np.asarray(times)[:, None]
    return sum(np.exp(-diffusivity * k * k * t) * np.sin(k * (x - speed * t) + phase) for k, phase in enumerate(phases, 1)), x


def command(*words):
    """What the command prints with --json."""
    done = subprocess.run([sys.executable, "-m", "discoc", *map(str, words), "--json"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def script(text, **options):
    return subprocess.Popen([sys.executable, "-c", text], text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)


@pytest.fixture(scope="session", autouse=True)
def cache(request):
    os.environ.setdefault("DISCOC_CACHE", str(request.config.rootpath / "target" / "kernels"))


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    path = tmp_path_factory.mktemp("spec") / "small.disco"
    path.write_text(SMALL)
    return path


@pytest.fixture(scope="session")
def u():
    return np.stack([heat(np.arange(12) / 10, seed=seed)[0] for seed in range(6)]).astype(np.float32)


@pytest.fixture(scope="session")
def model(small, u):
    return discoc.train(small, u, axes="trajectory,time,x", boundary="periodic", steps=20, threads=2)


@pytest.fixture(scope="session")
def halving():
    """A model of any data, whose next frame is half of the last."""
    return discoc.load(discoc.Spec.parse("operator(u) { -0.5 * u } solver { method: euler, steps: 1 } scaling { per: none }"))
