"""Checks a GPU's results against float64 PyTorch and discoc's CPU back end, then times it beside PyTorch.

    python benches/gpu.py [--discoc BINARY] [--checks-only]

It needs a built discoc, CUDA, and benches/peer/requirements.txt. Without a C compiler, add --no-cpu.
"""

import json
import shutil
import sys
import tempfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from compare import compare, output, parser
from peer import disco_torch as disco

# A name, a figure, and the most that it may be.
Check = tuple[str, float, float]
DOMAINS = [((256,), ("periodic",)), ((32, 48), ("periodic", "wall")), ((8, 8, 16), ("wall",) * 3)]
LIMITS = {"du": 1e-5, "next": 5e-5, "du_grad_theta": 2e-5, "du_grad_u": 2e-5, "next_grad_theta": 1e-3}
SMALL_MODEL = [word for value in "dim=48 blocks=1 heads=2 hidden=16 depth=2 patch=4 context=4".split() for word in ("--set", value)]


def operator_checks(run: list[object], folder: Path) -> Iterator[Check]:
    for grid, boundary in DOMAINS:
        net = disco.UNet(2, boundary, depth=2)
        theta = (2 * torch.rand(2, net.size()) - 1) * net.bounds()
        given = {"theta": theta, "u": torch.randn(2, 2, *grid), "cotangent": torch.randn(2, 2, *grid)}
        save_file(given, folder / "in")
        output(*run, "apply", "disco", folder / "in", "--set", "depth=2", "--boundary", ",".join(boundary), "--out", folder / "out")
        theta, u, cotangent = (given[name].double().requires_grad_() for name in ("theta", "u", "cotangent"))
        want = {"du": net(net.split(theta), u), "next": disco.advance_exactly(net, theta, u)}
        for name in list(want):
            want[f"{name}_grad_theta"], want[f"{name}_grad_u"] = torch.autograd.grad(want[name], (theta, u), cotangent)
        got = load_file(folder / "out")
        for name, limit in LIMITS.items():
            yield f"{len(grid)}D {name}", ((got[name] - want[name]).norm() / want[name].norm()).item(), limit


def training_checks(run: list[object], reference: list[object], folder: Path) -> Iterator[Check]:
    data = folder / "data.hdf5"
    output(*reference, "simulate", "gray-scott", "--grid", "16x16", "--trajectories", 4, "--frames", 6, "--out", data)
    for spec, options in (("quick", []), ("disco", SMALL_MODEL)):
        settings = [*options, "--steps", 3, "--batch", 2, "--accumulate", 1, "--rate", 1e-3, "--overwrite", "--json"]
        got, want = (json.loads(output(*own, "train", spec, data, *settings, "--out", folder / spec)) for own in (run, reference))
        yield f"{spec}: NRMSE after three updates", abs(got["test_nrmse"] / want["test_nrmse"] - 1), 1e-3
        scored = json.loads(output(*run, "eval", folder / spec, data, "--json"))
        yield f"{spec}: the other device's model", abs(scored["nrmse"]["1"] / want["test_nrmse"] - 1), 1e-3


def main() -> None:
    options = parser(__doc__, "cuda")
    options.add_argument("--checks-only", action="store_true")
    options.add_argument("--no-cpu", action="store_true", help="leave out the checks against the CPU back end")
    args = options.parse_args()
    torch.manual_seed(0)
    run: list[object] = [args.discoc, "--device", args.device]
    sanitizer = shutil.which("compute-sanitizer") if args.device != "cuda-emulated" else None
    # The sanitizer's report goes to standard error, and any finding fails the command.
    watched = [[sanitizer, "--tool", tool, "--error-exitcode", 1, "--log-file", "/dev/stderr"] for tool in ("memcheck", "racecheck")]
    failed = False
    with tempfile.TemporaryDirectory() as folder:
        for prefix in [[], *(watched if sanitizer else [])]:
            print("under compute-sanitizer", prefix[2]) if prefix else print("on", args.device)
            training = [] if args.no_cpu else training_checks([*prefix, *run], [args.discoc], Path(folder))
            for name, figure, limit in chain(operator_checks([*prefix, *run], Path(folder)), training):
                print("ok  " if figure <= limit else "FAIL", f"{name}: {figure:.1e}, at most {limit:.0e}", flush=True)
                failed |= not figure <= limit
    if not sanitizer:
        print("compute-sanitizer was not run")
    if not args.checks_only:
        compare(args.discoc, args.device, args.threads, args.quick)
    sys.exit(failed)


if __name__ == "__main__":
    main()
