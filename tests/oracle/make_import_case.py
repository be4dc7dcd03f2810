"""Writes import_case.json: a small checkpoint's tensor shapes, and what the PyTorch peer predicts from it.

    PYTHONPATH=benches/peer python tests/oracle/make_import_case.py

Values follow from `pattern`, which src/model/import/tests.rs repeats, so none of them is stored.
"""

import json
import math
from pathlib import Path

import disco_torch as disco
import torch

FRAMES, GRID, SYSTEM, COLUMNS = 3, (32, 48), "diffre2d", [4, 5]


def pattern(name: str, shape: tuple[int, ...]) -> torch.Tensor:
    index = torch.arange(math.prod(shape), dtype=torch.int64) + sum(name.encode()) * 101
    values = (index * index * 31 + index * 7) % 1009 / 504.0 - 1.0
    values = values.abs() * 0.3 + 0.1 if name.startswith("theta_norm") else values / math.sqrt(math.prod(shape[1:]))
    return values.double().reshape(shape)


def main() -> None:
    net = disco.UNet(2, ("wall", "wall"), width=4, depth=1)
    shapes = {name: tuple(w.shape) for name, w in disco.random_weights(net, SYSTEM, 48, 2, 3, 5).items()}
    shapes |= {f"opnns.{SYSTEM}.adapter_in.weight": (4, 3, 3, 3), f"opnns.{SYSTEM}.downs.0.conv1.weight": (8, 4, 2, 2)}
    weights = {name: pattern(name, shape) for name, shape in shapes.items()}
    context = 2 + pattern("context", (2 * FRAMES * math.prod(GRID),)).reshape(1, 2, FRAMES, *GRID).transpose(1, 2)
    theta = disco.discover(weights, net, SYSTEM, COLUMNS, context)
    after = disco.predict(weights, net, SYSTEM, COLUMNS, context, disco.advance_exactly)
    case = {"shapes": shapes, "every_7th_of_theta": theta[0, ::7], "every_31st_of_next": after.flatten()[::31]}
    text = json.dumps(case, default=lambda values: [round(value, 8) for value in values.tolist()])
    Path(__file__).with_name("import_case.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
