"""Compiles every kernel of every shipped spec with NVRTC, and fails if the paper's operator spills registers."""

import itertools
import json
import subprocess
import sys
from pathlib import Path

SHAPES = [
    "--grid 128x128 --fields 2 --boundary wall",
    "--grid 1024 --fields 1 --boundary periodic",
    "--grid 64x64x64 --fields 7 --boundary periodic",
]

spills = []
for spec, arch in itertools.product(sorted(Path("operators").glob("*.disco")), ("sm_80", "sm_90")):
    networks = ["operator"]
    for network, shape in itertools.product(("operator", "hypernetwork", "head"), SHAPES):
        if network not in networks or shape != SHAPES[0] and network != "operator":
            continue
        options = f"{shape} --target cuda --arch {arch} --network {network} --gradients --json"
        report = json.loads(subprocess.run([sys.argv[1], "compile", spec, *options.split()], stdout=subprocess.PIPE, check=True).stdout)
        networks = list(report["networks"])
        kernels = [kernel for kernel in report["cuda"] if not kernel["launch"].startswith(("cuBLAS", "add"))]
        if any(kernel["registers"] is None for kernel in kernels):
            sys.exit(f"{spec}: a kernel was not compiled")
        spilled = [kernel["name"] for kernel in kernels if kernel["spilled_bytes"]]
        print(f"{spec} {network} {shape.split()[1]} {arch}: {report['built']} kernels, {len(spilled)} spill", flush=True)
        spills += spilled if (spec.stem, network) == ("disco", "operator") else []
sys.exit(f"the paper's operator spills in {', '.join(spills)}" if spills else 0)
