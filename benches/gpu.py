"""Checks a GPU's results, and times it beside PyTorch eager, torch.compile and CUDA graphs, within ten minutes.

    python gpu.py [--discoc BINARY] [--out results.md]

It needs peer/requirements.txt and a C compiler. `make gpu-kit` packs it with a binary. What does not fit in the time is listed as not run.
"""

import argparse
import atexit
import importlib.util
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

from compare import HERE, WORKLOADS, whole_model
from peer import disco_torch as disco

# A name, a figure, and the most that it may be.
Check = tuple[str, float, float]
# A name, a shape, jobs and a precision.
Row = tuple[str, str, str, str]
PEERS = ["eager", "graphs", "compile"]
DOMAINS = [((256,), ("periodic",)), ((32, 48), ("periodic", "wall")), ((8, 8, 16), ("wall",) * 3)]
LIMITS = {"du": 1e-5, "next": 5e-5, "du_grad_theta": 2e-5, "du_grad_u": 2e-5, "next_grad_theta": 1e-3}
SMALL_MODEL = [word for value in "dim=48 blocks=1 heads=2 hidden=16 depth=2 patch=4 context=4".split() for word in ("--set", value)]
# For a machine that only emulates a GPU.
SMALL_WORKLOADS = [("32², batch 2", "--grid 32x32 --fields 2 --boundary wall --batch 2", "eval,vjp")]


class Unfinished(Exception):
    """A command has failed, or the time is up."""


def stop(job: subprocess.Popen[str]) -> None:
    """It has a session of its own, so that its children end with it."""
    if job.poll() is None:
        os.killpg(job.pid, signal.SIGKILL)


def output(words: list[object], deadline: float) -> str:
    if (left := deadline - time.monotonic()) <= 0:
        raise Unfinished("not run: no time was left")
    with subprocess.Popen(list(map(str, words)), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True) as job:
        try:
            printed, errors = job.communicate(timeout=left)
        except subprocess.TimeoutExpired:
            raise Unfinished("not run: it was stopped when the time was up") from None
        finally:
            stop(job)
    if job.returncode:
        raise Unfinished(f"failed: {(printed + errors).strip()[-1500:]}")
    return printed


def operator_checks(run: list[object], folder: Path, deadline: float) -> Iterator[Check]:
    for grid, boundary in DOMAINS:
        random = torch.Generator().manual_seed(0)
        net = disco.UNet(2, boundary, depth=2)
        theta = (2 * torch.rand(2, net.size(), generator=random) - 1) * net.bounds()
        given = {"theta": theta} | {name: torch.randn(2, 2, *grid, generator=random) for name in ("u", "cotangent")}
        save_file(given, folder / "in")
        options = ["--set", "depth=2", "--boundary", ",".join(boundary), "--out", folder / "out"]
        output([*run, "apply", "disco", folder / "in", *options], deadline)
        theta, u, cotangent = (given[name].double().requires_grad_() for name in ("theta", "u", "cotangent"))
        # So many steps are within 1e-7 of twice as many.
        want = {"du": net(net.split(theta), u), "next": disco.advance_exactly(net, theta, u, steps=16)}
        for name in list(want):
            want[f"{name}_grad_theta"], want[f"{name}_grad_u"] = torch.autograd.grad(want[name], (theta, u), cotangent)
        got = load_file(folder / "out")
        for name, limit in LIMITS.items():
            yield f"{len(grid)}D {name}", ((got[name] - want[name]).norm() / want[name].norm()).item(), limit


def training_checks(run: list[object], reference: list[object], folder: Path, deadline: float) -> Iterator[Check]:
    data = folder / "data.hdf5"
    output([*reference, "simulate", "gray-scott", "--grid", "16x16", "--trajectories", 4, "--frames", 6, "--out", data], deadline)
    for spec, options in (("disco", SMALL_MODEL), ("quick", ["--final-horizon", "2", "--valid-horizon", "2"])):
        settings = [*options, "--steps", 3, "--batch", 2, "--accumulate", 1, "--rate", 1e-3, "--json", "--overwrite"]
        settings += ["--out", folder / spec]
        got, want = (json.loads(output([*own, "train", spec, data, *settings], deadline)) for own in (run, reference))
        yield f"{spec}: NRMSE after three updates", abs(got["test_nrmse"] / want["test_nrmse"] - 1), 1e-3
        scored = json.loads(output([*run, "eval", folder / spec, data, "--horizons", 1, "--json"], deadline))
        yield f"{spec}: the other device's model", abs(scored["nrmse"]["1"] / want["test_nrmse"] - 1), 1e-3


def judged(checks: Callable[[Path], Iterator[Check]]) -> str:
    with tempfile.TemporaryDirectory() as folder:
        found = list(checks(Path(folder)))
    lines = [f"{name}: {figure:.1e}, at most {limit:.0e}" for name, figure, limit in found]
    if short := [line for line, (_, figure, limit) in zip(lines, found) if not figure <= limit]:
        raise Unfinished("failed: " + "; ".join(short))
    return f"{len(found)} hold; the nearest to its limit is {max(zip(found, lines), key=lambda own: own[0][1] / own[0][2])[1]}"


def all_checks(args: argparse.Namespace, deadline: float) -> Iterator[tuple[str, bool]]:
    """Each one's line, and whether it has failed. They run side by side, since most of their time goes to compiling."""
    run = [args.discoc, "--device", args.device]

    def accepted(check: str) -> str:
        if not (HERE / "accept.py").exists() or not importlib.util.find_spec("h5py"):
            raise Unfinished("not run: it needs the kit's cases, and h5py")
        words = [sys.executable, "-B", HERE / "accept.py", check, "--project", HERE, "--discoc", args.discoc, "--", *run[1:]]
        return output(words, deadline).splitlines()[-1]

    def sanitized(tool: str) -> str:
        if not shutil.which("compute-sanitizer"):
            raise Unfinished("not run: it is not installed")
        return output(["compute-sanitizer", "--tool", tool, "--error-exitcode", 1, args.discoc, "doctor"], deadline).splitlines()[-1]

    def verdict(name: str, check: Callable[[], str]) -> tuple[str, bool]:
        try:
            return f"- {name}: {check()}", False
        except Unfinished as fault:
            return f"- {name}: {fault}", str(fault).startswith("failed")

    yield verdict("doctor", lambda: "\n\n```\n" + output([args.discoc, "doctor"], deadline) + "```\n")
    checks: dict[str, Callable[[], str]] = {
        "operators beside float64 PyTorch": lambda: judged(lambda folder: operator_checks(run, folder, deadline)),
        "training beside the CPU": lambda: judged(lambda folder: training_checks(run, [args.discoc], folder, deadline)),
        **{f"stored {name}": partial(accepted, name) for name in ("operators", "gradients", "models")},
        **{f"compute-sanitizer's {tool}": partial(sanitized, tool) for tool in ("memcheck", "racecheck")},
    }
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        yield from pool.map(verdict, checks, checks.values())


class Peer:
    """PyTorch on one workload. All peers compile side by side, which takes minutes, and are then timed one at a time."""

    def __init__(self, args: argparse.Namespace, options: list[object]) -> None:
        words = [sys.executable, "-B", HERE / "peer/bench.py", "--device", args.peer_device, *options, "--wait", "--engine", *PEERS]
        self.errors = tempfile.TemporaryFile("w+")
        self.job = subprocess.Popen(
            list(map(str, words)), stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self.errors, text=True, start_new_session=True
        )
        atexit.register(stop, self.job)

    def wait_until_ready(self, deadline: float) -> None:
        assert self.job.stdout
        if select.select([self.job.stdout], [], [], max(deadline - time.monotonic(), 0))[0]:
            self.job.stdout.readline()
        else:
            stop(self.job)

    def times(self, deadline: float) -> tuple[list[dict[str, float]], str]:
        """Those of the engines that have ended, and why any other has not."""
        try:
            printed, _ = self.job.communicate("\n", timeout=max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            stop(self.job)
            printed, _ = self.job.communicate()
        self.errors.seek(0)
        fault = "it was stopped" if self.job.returncode < 0 else self.errors.read().strip()[-1500:]
        return [json.loads(line) for line in printed.splitlines()], fault if self.job.returncode else ""


def timed_rows(args: argparse.Namespace) -> list[Row]:
    first = [] if args.small else [WORKLOADS[2], whole_model(8)]
    workloads = SMALL_WORKLOADS if args.small else [*first, *(own for own in WORKLOADS if own not in first)]
    return [(*own, "fp32") for own in workloads] + [(*workloads[:2][-1], precision) for precision in ("tf32", "bf16")]


def options_of(row: Row) -> list[object]:
    _, shape, jobs, precision = row
    return [*shape.split(), "--jobs", jobs, "--precision", precision, "--seconds", 0.3]


def timings(args: argparse.Namespace, peers: dict[Row, Peer], deadline: float) -> Iterator[tuple[str, bool]]:
    """One job at a time has the GPU."""
    for peer in peers.values():
        peer.wait_until_ready((time.monotonic() + deadline) / 2)
    bench = [args.discoc, "bench", "disco", "--json", "--device", args.device]
    times: dict[tuple[str, Row], dict[str, Any]] = {}
    for row in timed_rows(args):
        name, *_, precision = row
        try:
            times["discoc", row] = json.loads(output([*bench, *options_of(row)], deadline))
        except Unfinished as fault:
            yield f"- discoc on {name} in {precision}: {fault}", str(fault).startswith("failed")
        found, why = peers[row].times(deadline)
        times |= {(engine, row): own for engine, own in zip(PEERS, found)}
        if why:
            yield f"- PyTorch on {name} in {precision}: {why}", False
    engines = ["discoc", *PEERS]
    yield f"\n| workload | precision | job | {', ms | '.join(engines)}, ms | ratio to the fastest |\n|---|---|---|" + "--:|" * 5, False
    for row in timed_rows(args):
        name, _, jobs, precision = row
        for job in jobs.split(","):
            ours, *theirs = (times.get((engine, row), {}).get(f"{job}_ms") for engine in engines)
            ratio = f"{min(filter(None, theirs)) / ours:.2f}×" if ours and any(theirs) else ""
            ratio += " at most, as a peer is missing" * (bool(ratio) and not all(theirs))
            cells = ("" if own is None else f"{own:.4g}" for own in (ours, *theirs))
            yield f"| {name} | {precision} | {job} | {' | '.join(cells)} | {ratio} |", False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    packed = HERE / "discoc"
    parser.add_argument("--discoc", type=Path, default=packed if packed.exists() else HERE.parent / "target/release/discoc")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--peer-device", default="cuda")
    parser.add_argument("--minutes", type=float, default=9.5, help="of which the checks may take 40%% if there are timings too")
    parser.add_argument("--only", choices=["checks", "timings"])
    parser.add_argument("--small", action="store_true", help="time one small workload, as for an emulator")
    parser.add_argument("--out", type=Path, default=os.devnull, help="a file for a copy of what is printed")
    args = parser.parse_args()
    args.discoc = args.discoc.resolve()
    # The checks' tensors are small, and other checks have the other cores.
    torch.set_num_threads(1)
    # PyTorch's own environment has NVIDIA's libraries, and discoc looks for them there.
    os.environ.setdefault("VIRTUAL_ENV", sys.prefix)
    began, seconds = time.monotonic(), 60 * args.minutes
    peers = {row: Peer(args, options_of(row)) for row in timed_rows(args) if args.only != "checks"}
    stages = {"checks": all_checks(args, began + (1 if args.only else 0.4) * seconds), "timings": timings(args, peers, began + seconds)}
    has_failed = False
    with args.out.open("w") as copy:
        for line, is_failure in chain(*(lines for stage, lines in stages.items() if args.only in (None, stage))):
            has_failed |= is_failure
            for to in (sys.stdout, copy):
                print(line, file=to, flush=True)
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
