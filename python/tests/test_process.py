"""Signals, threads, forks and notebooks."""

import os
import pty
import signal
import subprocess
import sys
import threading
import warnings
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pytest
import torch
from conftest import script

import discoc

ROOT = Path(__file__).parents[2]
READING = {"axes": "trajectory,time,x", "boundary": "periodic"}


@pytest.fixture
def ctrl_c(monkeypatch):
    """Comes with the third word of progress."""
    heard = []

    def advance(self, share, label):
        heard.append(label)
        if len(heard) == 3:
            os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setattr(discoc._run.Listener, "advance", advance)
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)


def test_ctrl_c_saves_a_run_that_goes_on_to_the_same_bits(small, u, ctrl_c, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(discoc.Interrupted, match="resume=True") as stop:
        discoc.train(small, u, steps=2000, **READING)
    with pytest.warns(discoc.Notice, match="resuming after step"):
        resumed = discoc.train(small, u, steps=2000, out=stop.value.out, resume=True, **READING)
    whole = discoc.train(small, u, steps=2000, **READING)
    assert np.array_equal(resumed.predict(u), whole.predict(u))
    assert list(tmp_path.iterdir()) == [stop.value.out]


def test_ctrl_c_ends_a_prediction_and_leaves_no_file(u, halving, ctrl_c, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        halving.predict(u, steps=1_000_000, out=tmp_path / "next.npy", **READING)
    assert not list(tmp_path.iterdir())


def test_another_thread_runs_during_a_long_call(small, u, tmp_path):
    """The run ends only once the other thread has had its result."""
    is_training = threading.Event()
    may_stop = threading.Event()

    class Listener(discoc._run.Listener):
        def advance(self, share, label):
            is_training.set()
            if may_stop.is_set():
                raise LookupError

    f = discoc.Spec.parse("operator(u) { weight(1) * u }").compile(4, 1, "wall")
    found = []
    other = threading.Thread(target=lambda: (is_training.wait(), found.extend(f.rate([2], [[1, 2, 3, 4]])[0]), may_stop.set()))
    other.start()
    with pytest.MonkeyPatch.context() as patch, pytest.raises(LookupError):
        patch.setattr(discoc._run, "Listener", Listener)
        discoc.train(small, u, steps=10**9, out=tmp_path / "run", **READING)
    other.join()
    assert found == [2, 4, 6, 8] and (tmp_path / "run" / "latest.safetensors").is_file()


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_data_loaders_workers_compute_what_their_parent_does(model, u, method):
    expected = [Samples(model, u)[index] for index in range(2)]
    loader = torch.utils.data.DataLoader(Samples(model, u), None, num_workers=1, multiprocessing_context=method, timeout=300)
    np.testing.assert_array_equal(list(loader), expected)


class Samples:
    def __init__(self, model, u):
        self.model = model
        self.u = u
        self.f = discoc.Spec.parse("operator(u) { weight(1) * u }").compile(32, 1, "wall")

    def __len__(self):
        return 2

    def __getitem__(self, index):
        return self.f.rate([3], self.model.predict(self.u, steps=1, start=index))


def test_a_notice_is_a_warning_at_the_callers_line(halving):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        halving.predict(np.ones((2, 8)), axes="time,x")
    assert [(own.category, own.filename) for own in caught if "wall" in str(own.message)] == [(discoc.Notice, __file__)]


def test_a_terminal_shows_progress_and_a_pipe_does_not(small):
    text = f"import discoc; discoc._run._DELAY = 0; discoc.train({str(small)!r}, 'simulate:burgers,grid=32,trajectories=4', steps=20)"
    assert "step" not in script(text).communicate()[1]
    ours, theirs = pty.openpty()
    subprocess.run([sys.executable, "-W", "ignore", "-c", text], stderr=theirs, check=True)
    assert b"step 1, loss" in os.read(ours, 1 << 16)


def test_only_numpy_is_needed():
    text = (
        "import sys, discoc; print(sorted({'torch', 'jax', 'xarray', 'sympy', 'scipy', 'IPython', 'typing_extensions'} & set(sys.modules)))"
    )
    assert script(text).communicate() == ("[]\n", "")


def test_the_command_fails_as_the_binary_does():
    done = subprocess.run([sys.executable, "-m", "discoc", "inspect", "nothing.h5"], capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.startswith("error: nothing.h5")


def test_the_example_notebook_runs_and_shows_its_results(tmp_path):
    notebook = nbformat.read(ROOT / "examples" / "tour.ipynb", 4)
    notebook.cells.insert(0, nbformat.v4.new_code_cell("import discoc; discoc._run._DELAY = 0"))
    nbclient.NotebookClient(notebook, timeout=1200, resources={"metadata": {"path": tmp_path}}).execute()
    shown = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("u_{xx}" in own.get("text/markdown", "") for own in shown)
    assert any("last frame repeated" in own.get("text/html", "") for own in shown)
    # A progress bar leaves an empty output behind.
    assert {"text/plain": ""} in shown
