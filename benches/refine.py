"""Measures what `discover --refine` gains, within the coefficients that a model was trained on and outside them."""

import argparse
import json
import statistics
import subprocess
import tempfile
from typing import Any

TRAJECTORIES = 8
# Each system's coefficients in training are the simulator's own ranges. Its first entry here stays within them.
SYSTEMS = {
    "advection-diffusion": ["diffusivity=4e-4..4e-3", "diffusivity=8e-3", "speed_x=0.9"],
    "diffusion-reaction": ["activator_diffusivity=5e-4..2e-3", "activator_diffusivity=4e-3", "inhibitor_diffusivity=1e-3"],
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--discoc", default="target/release/discoc")
parser.add_argument("--refine", default="--refine 100")
args = parser.parse_args()


def discoc(words: str) -> Any:
    command = [args.discoc, *(word.format(folder) for word in words.split()), "--json"]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def errors(trajectory: int, options: str) -> list[float]:
    """NRMSE 1 and 8 frames after the context."""
    found = discoc(f"discover {{}}/model {{}}/test.h5 --trajectory {trajectory} --start 8 --out {{}}/operator {options}")
    start = f"--trajectories {trajectory} --start {found['last_frame']}"
    nrmse = discoc(f"predict {{}}/operator {{}}/test.h5 {start} --steps 8 --out {{}}/later.h5")["nrmse"]
    return [nrmse[0], nrmse[7]]


print("| system | coefficient | t+1 | refined | t+8 | refined | better at t+8 |\n|---|---|--:|--:|--:|--:|--:|")
with tempfile.TemporaryDirectory() as folder:
    for system, settings in SYSTEMS.items():
        discoc(f"simulate {system} --out {{}}/train.h5")
        discoc("train quick {}/train.h5 --steps 3000 --out {}/model --overwrite")
        for setting in settings:
            discoc(f"simulate {system} --set {setting} --seed 1 --trajectories {TRAJECTORIES} --frames 20 --out {{}}/test.h5")
            plain, refined = ([errors(index, options) for index in range(TRAJECTORIES)] for options in ("", args.refine))
            medians = [statistics.median(own[ahead] for own in each) for ahead in (0, 1) for each in (plain, refined)]
            better = sum(after[1] < before[1] for before, after in zip(plain, refined))
            print(f"| {system} | `{setting}` | {' | '.join(f'{own:.1e}' for own in medians)} | {better} of {TRAJECTORIES} |", flush=True)
