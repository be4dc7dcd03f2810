"""Writes swin_cases.json: what a Swin V2 layer of `transformers` gives, in doubles, for values that follow from a formula.

    pip install torch transformers==5.27.1
    python tests/oracle/make_swin_cases.py
"""

import json
from pathlib import Path

import torch
from transformers import Swinv2Config
from transformers.models.swinv2.modeling_swinv2 import Swinv2Layer

CHANNELS, HEADS = 6, 2
# The grid, the window and its shift. The second grid is one window, which is therefore not shifted.
CASES = [([8, 12], 4, 2), ([3, 3], 4, 2)]
# Their names for the weights, in the order in which discoc declares them.
ATTENTION = ["logit_scale", "query.weight", "query.bias", "key.weight", "value.weight", "value.bias"]
ATTENTION += [f"continuous_position_bias_mlp.{name}" for name in ["0.weight", "0.bias", "2.weight"]]
LAYERS = ["attention.output.dense", "layernorm_before", "intermediate.dense", "output.dense", "layernorm_after"]
WEIGHTS = [f"attention.self.{name}" for name in ATTENTION] + [f"{layer}.{kind}" for layer in LAYERS for kind in ["weight", "bias"]]


def values(seed, shape):
    return torch.sin((torch.arange(torch.Size(shape).numel(), dtype=torch.float64) + seed) ** 2 * 0.37).reshape(shape)


def listed(tensor):
    return [float(f"{value:.8g}") for value in tensor.flatten().tolist()]


cases = []
for grid, window, shift in CASES:
    layer = Swinv2Layer(Swinv2Config(window_size=window), CHANNELS, grid, HEADS, shift_size=shift).double()
    weights = [layer.get_parameter(name) for name in WEIGHTS]
    assert len(weights) == len(list(layer.parameters()))
    # Smaller weights keep the position bias away from the flat ends of its sigmoid.
    scales = [2.0 if "logit" in name else 0.05 if "mlp.2" in name else 0.5 for name in WEIGHTS]
    for seed, (weight, scale) in enumerate(zip(weights, scales), 2):
        weight.data = scale * values(seed, weight.shape)
    frame = values(0, [CHANNELS, grid[0] * grid[1]]).requires_grad_()
    result = layer(frame.T[None].contiguous(), grid)[0][0].T
    result.backward(values(1, result.shape))
    # Each weight's gradient is kept as its product with the weight.
    products = torch.stack([(weight.grad * weight).sum() for weight in weights])
    case = {"grid": grid, "window": window, "scales": scales, "result": listed(result)}
    cases.append(case | {"gradient": listed(frame.grad), "products": listed(products)})
Path(__file__).with_name("swin_cases.json").write_text(json.dumps(cases, separators=(",", ":")) + "\n")
