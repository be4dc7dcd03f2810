"""Times discoc beside PyTorch, torch.compile and ONNX Runtime on the paper's model, and prints a table. gpu.py does so for a GPU.

    python benches/compare.py [--discoc BINARY] [--quick] [--precision bf16]
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
SQUARE = "--grid 128x128 --fields 2 --boundary wall"
WORKLOADS = [
    ("1D, 1024 cells, batch 8", "--grid 1024 --fields 1 --boundary periodic --batch 8", "eval,vjp"),
    ("128², batch 1", f"{SQUARE} --batch 1", "eval,vjp"),
    ("128², batch 8", f"{SQUARE} --batch 8", "eval,vjp"),
    ("512², batch 1", "--grid 512x512 --fields 4 --boundary periodic --batch 1", "eval,vjp"),
    ("64³, batch 1", "--grid 64x64x64 --fields 7 --boundary periodic --batch 1", "eval,vjp"),
]


def output(*words: object) -> str:
    done = subprocess.run([str(word) for word in words], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, words))} failed:\n{done.stderr}")
    return done.stdout


def whole_model(batch: int) -> tuple[str, str, str]:
    return f"101M model, 128², batch {batch}", f"{SQUARE} --batch {batch}", "discover,predict,train"


def compare(discoc: Path, threads: int, quick: bool, precision: str) -> None:
    is_exact = precision == "fp32"
    engines = ["eager", *["compile"] * (not quick), *["onnx"] * is_exact]
    print("| workload | job | discoc, ms |", " | ".join(engines), "| ratio to the fastest |")
    print("|---|---|" + "--:|" * (len(engines) + 2))
    for name, shape, jobs in [*WORKLOADS * is_exact, whole_model(2)]:
        common = [*shape.split(), "--threads", threads, "--precision", precision]
        ours = json.loads(output(discoc, "bench", "disco", *common, "--jobs", jobs, "--json"))
        theirs = []
        for engine in engines:
            # ONNX Runtime has the operator alone, and no gradients.
            own = ",".join(job for job in jobs.split(",") if engine != "onnx" or job == "eval")
            peer = [sys.executable, "-B", HERE / "peer/bench.py", *common, "--engine", engine, "--jobs", own]
            theirs.append(json.loads(output(*peer)) if own else {})
        for job in jobs.split(","):
            mine, others = ours[f"{job}_ms"], [times.get(f"{job}_ms") for times in theirs]
            cells = " | ".join("" if time is None else f"{time:.4g}" for time in others)
            print(f"| {name} | {job} | {mine:.4g} | {cells} | {min(filter(None, others)) / mine:.1f}× |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--discoc", type=lambda text: Path(text).resolve(), default=HERE.parent / "target/release/discoc")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--quick", action="store_true", help="leave out torch.compile, which takes minutes")
    parser.add_argument("--precision", default="fp32", choices=["fp32", "bf16"], help="bf16: the whole model alone, beside autocast")
    args = parser.parse_args()
    compare(args.discoc, args.threads, args.quick, args.precision)
