"""Shows how time and peak memory grow with ten times the data, and how long training waits for it.

python benches/data.py --discoc target/release/discoc [--folder DIR] [--gigabytes 4] [--files 2000]
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

FRAMES = 20
FIELDS = 2


def make(folder: Path, files: int, trajectories: int, edge: int, compression: str | None) -> None:
    """Travelling waves, in PDEBench's layout with a group for each trajectory."""
    import h5py
    import numpy as np

    random = np.random.default_rng(0)
    x = np.linspace(0, 2 * np.pi, edge, endpoint=False, dtype=np.float32)
    t = np.arange(FRAMES, dtype=np.float32)[:, None, None, None]
    folder.mkdir()
    for index in range(files):
        with h5py.File(folder / f"{index:05}.h5", "w") as file:
            for seed in range(trajectories):
                speed, phase = random.uniform(0, 0.2, (2, FIELDS)).astype(np.float32), np.float32(random.uniform(0, 6))
                values = np.sin(x[:, None, None] + phase - speed[0] * t) * np.cos(2 * x[:, None] - speed[1] * t)
                file.create_dataset(f"{seed:04}/data", data=values, compression=compression)


def measure(*words: object) -> tuple[float, float, float]:
    """Seconds on the clock, seconds of work outside the operating system, and peak resident megabytes."""
    began = time.monotonic()
    child = subprocess.Popen([str(word) for word in words], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"failed: {' '.join(map(str, words))}")
    return time.monotonic() - began, usage.ru_utime, usage.ru_maxrss / 1024


def run_all(discoc: Path, data: Path, scratch: Path, steps: int) -> dict[str, str]:
    run, out = scratch / "run", scratch / "out.hdf5"
    commands: dict[str, list[object]] = {
        "inspect": [data],
        "convert": [data, "--out", out],
        "train": ["quick", data, "--steps", steps, "--windows", 16, "--out", run, "--overwrite"],
        "eval": [run, data, "--split", "all", "--horizons", "1,4", "--windows", 128],
        "predict": [run, data, "--steps", 2, "--out", out],
    }
    # Fills the cache of kernels.
    measure(discoc, "train", "quick", data, "--steps", 1, "--windows", 1, "--out", run, "--overwrite")
    # The better of two runs, since the first may find the large files out of the page cache and the small ones in it.
    runs = {name: min(measure(discoc, name, *words) for _ in range(2)) for name, words in commands.items()}
    cells = {name: "{:.2f} s ({:.2f}), {:.0f} MB".format(*best) for name, best in runs.items()}
    log = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    log = [line for line in log if "data_wait_seconds" in line]
    waited = sum(line["data_wait_seconds"] for line in log[1:]) / (log[-1]["seconds"] - log[0]["seconds"])
    return cells | {"waiting": f"{waited:.1%}"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--discoc", type=lambda text: Path(text).resolve(), default="target/release/discoc")
    parser.add_argument("--folder", type=Path, help="where to put the data, which needs twice --gigabytes")
    parser.add_argument("--gigabytes", type=float, default=4)
    parser.add_argument("--files", type=int, default=2000)
    args = parser.parse_args()
    trajectories = round(args.gigabytes * 1e8 / (4 * FRAMES * FIELDS * 128**2))
    cases: list[tuple[int, int, int, str | None]] = [(1, scale * trajectories, 128, None) for scale in (1, 10)]
    cases += [(args.files * scale // 10, 3, 64, None) for scale in (1, 10)]
    cases += [(1, trajectories, 128, compression) for compression in ("lzf", "gzip")]
    print("| data | inspect | convert | train | eval | predict | waiting |\n|---|---|---|---|---|---|---|")
    for files, each, edge, compression in cases:
        with tempfile.TemporaryDirectory(dir=args.folder) as name:
            scratch = Path(name)
            # A child's peak memory counts that of its parent, so this process never loads NumPy.
            with ProcessPoolExecutor(1) as pool:
                pool.submit(make, scratch / "data", files, each, edge, compression).result()
            os.sync()
            cells = run_all(args.discoc, scratch / "data", scratch, steps=100 * (128 // edge) ** 2)
        size = f"{4e-9 * files * each * FRAMES * FIELDS * edge**2:.1f} GB"
        about = [size, f"{files} file{'s' * (files > 1)}", f"{edge}²", *([compression] if compression else [])]
        print(f"| {', '.join(about)} | {' | '.join(cells.values())} |", flush=True)


if __name__ == "__main__":
    main()
