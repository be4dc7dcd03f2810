"""Scores the pretrained model with no training, and then 400 steps from it beside 400 steps from scratch."""

import argparse
import json
import math
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import systems

# What `make pretrained` sets, so that only the weights differ.
SAME_SPEC = "--set rounds=4 --set crossed=true --set hidden=32 --set substeps=[0,16,2,2][rank]"
UNTRAINED = [
    "advection-diffusion",
    "burgers",
    "kdv",
    "kuramoto-sivashinsky",
    "shallow-water",
    "diffusion-reaction",
    "gray-scott",
    "incompressible",
    "kolmogorov",
    "euler,grid=128",
    "wave",
]
TUNED = ["euler,grid=128", "shallow-water", "incompressible", "gray-scott", "diffusion-reaction", "kolmogorov", *systems.SYSTEMS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["untrained", "tuned"])
    parser.add_argument("systems", nargs="*", help="as they follow simulate:, or from systems.py")
    parser.add_argument("--discoc", default="target/release/discoc")
    parser.add_argument("--model", default="pretrained")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--data-seed", type=int, default=100)
    args = parser.parse_args()

    def discoc(*words: str) -> Any:
        done = subprocess.run([args.discoc, *words, "--json"], capture_output=True, text=True)
        if "predictions are not finite" in done.stderr:
            return {"test_nrmse": None}
        if done.returncode:
            raise SystemExit(done.stderr)
        return json.loads(done.stdout)

    def shown(error: float | None) -> str:
        return "blows up" if error is None or error > 10 else f"{error:.1e}"

    def untrained(system: str) -> list[str]:
        scores = discoc("eval", args.model, f"simulate:{system},trajectories=16,seed={args.data_seed}", "--horizons", "1,8")
        return [shown(scores[metric][ahead]) for ahead in ("1", "8") for metric in ("nrmse", "persistence")]

    def tuned(system: str) -> list[str]:
        with tempfile.TemporaryDirectory() as folder:
            data, run = str(Path(folder, "data.hdf5")), str(Path(folder, "run"))
            source = [f"simulate:{system},seed={args.data_seed}"]
            if system in systems.SYSTEMS:
                source = [str(Path(folder, "data.npy")), "--axes", "trajectory,time,field,x", "--boundary", "periodic"]
                np.save(source[0], systems.trajectories(system, args.data_seed))
            discoc("convert", *source, "--out", data)
            training = ["train", "quick", data, "--steps", "400", "--out", run, "--overwrite"]
            ours, theirs = (
                [discoc(*training, "--seed", str(seed), *start.split())["test_nrmse"] or math.inf for seed in range(args.seeds)]
                for start in (f"--from {args.model}", SAME_SPEC)
            )
        wins = sum(own < other for own, other in zip(ours, theirs, strict=True))
        return [f"{statistics.mean(ours):.2e}", f"{statistics.mean(theirs):.2e}", f"{wins} of {args.seeds}"]

    row, usual = (untrained, UNTRAINED) if args.table == "untrained" else (tuned, TUNED)
    for system in args.systems or usual:
        print("|", " | ".join([system, *row(system)]), "|", flush=True)


if __name__ == "__main__":
    main()
