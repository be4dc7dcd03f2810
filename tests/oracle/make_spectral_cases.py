"""Writes spectral_cases.json: what neuraloperator 2.0's SpectralConv gives for inputs and weights that follow from a formula.

    pip install neuraloperator==2.0.0
    python tests/oracle/make_spectral_cases.py
"""

import json
from pathlib import Path

import torch
from neuralop.layers.spectral_convolution import SpectralConv

# Even and odd sizes, and more modes than a grid holds. Only the last axis may have an odd length:
# along the others, neuraloperator shifts its spectrum back the wrong way, which moves every mode by one.
CASES = [([12], [6]), ([7], [16]), ([8, 10], [4, 6]), ([6, 7], [3, 5]), ([4, 6], [8, 8]), ([4, 4, 5], [2, 3, 4])]


def values(*shape):
    return torch.sin(torch.arange(torch.Size(shape).numel(), dtype=torch.float64) ** 2 * 0.37).reshape(shape).float()


cases = []
for grid, modes in CASES:
    layer = SpectralConv(2, 2, modes, bias=False, factorization=None)
    ours = values(2, 2, 2, *layer.weight.shape[2:])
    with torch.no_grad():
        layer.weight.tensor.copy_(torch.complex(ours[:, 0], ours[:, 1]).transpose(0, 1))
        result = layer(values(1, 2, *grid))
    cases.append({"grid": grid, "modes": modes, "result": [round(value, 7) for value in result.flatten().tolist()]})
Path(__file__).with_name("spectral_cases.json").write_text(json.dumps(cases, separators=(",", ":")) + "\n")
