"""Compiles the shipped specs' kernels and their gradients with NVRTC, and fails if any spills registers.

    python .ci/compile-cuda.py BINARY [--all]

The builds take turns between sm_80 and sm_90. With --all, each is made for both.
"""

import itertools
import json
import subprocess
import sys
from pathlib import Path

SQUARE = "--grid 128x128 --fields 2 --boundary wall"
LINE = "--grid 1024 --fields 1 --boundary periodic"
ARCHS = ["sm_80", "sm_90"]
# The other specs borrow their hypernetworks and heads from these, or have none.
OTHER_NETWORKS = {"disco": ["hypernetwork", "head"], "quick": ["hypernetwork", "head"], "heat": ["hypernetwork"], "geps": ["head"]}
# Two levels of Poseidon have its windows of 16x16 and its heads of 32 channels, both shifted and not.
SETTINGS = {"poseidon": "--set depth=1 --set blocks=2 --set skip_blocks=1"}

builds = [
    f"{path.stem} {SQUARE} --network {network} {SETTINGS.get(path.stem, '')}".strip()
    for path in sorted(Path("operators").glob("*.disco"))
    for network in ["operator", *OTHER_NETWORKS.get(path.stem, [])]
]
builds += [
    f"disco {LINE} --precision tf32",
    "disco --grid 64x64x64 --fields 7 --boundary periodic --precision bf16",
    # With modes, `quick` has transforms, phi functions in its step, and a solve in its hypernetwork. 101 cells take Bluestein's filter.
    "quick --grid 101x64 --fields 2 --boundary periodic --step",
    f"quick {LINE} --network hypernetwork",
]
if is_thorough := "--all" in sys.argv:
    builds += [f"disco {LINE}", f"mini {SQUARE} --network hypernetwork", f"unet {SQUARE} --precision bf16"]
    builds += [f"disco {SQUARE} --network hypernetwork --precision {precision}" for precision in ("tf32", "bf16")]

spills = []
for build, arch in itertools.product(builds, ARCHS) if is_thorough else zip(builds, itertools.cycle(ARCHS)):
    words = f"compile {build} --target cuda --arch {arch} --gradients --json".split()
    report = json.loads(subprocess.run([sys.argv[1], *words], stdout=subprocess.PIPE, check=True).stdout)
    launches = [launch for launch in report["cuda"] if not launch["launch"].startswith("cuBLAS")]
    if any(launch["spilled_bytes"] is None for launch in launches):
        sys.exit(f"{build}: a kernel's spills are unknown, because NVRTC is missing or did not report them")
    spilled = [f"{launch['name']} ({launch['spilled_bytes']} bytes)" for launch in launches if launch["spilled_bytes"]]
    print(f"{build} {arch}: {report['built']} kernels in {report['seconds']:.0f} s, {len(spilled)} spill", *spilled, flush=True)
    spills += spilled
sys.exit(f"{len(spills)} launches spill" if spills else 0)
