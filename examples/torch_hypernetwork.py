"""A hypernetwork in PyTorch drives the paper's operator, fused by discoc. Times a training step beside all-PyTorch.

    pip install torch torchdiffeq
    PYTHONPATH=benches/peer python examples/torch_hypernetwork.py

Both take four steps of a fourth-order Runge-Kutta method through the same operator, so their losses nearly agree.
"""

import argparse
import copy
import statistics
import time
from collections.abc import Callable

import torch
from disco_torch import UNet, advance_exactly
from torch import Tensor, nn

import discoc

CONTEXT = 4
SOLVER_STEPS = 4


class Hypernetwork(nn.Module):
    """From `[batch, time, field, x, y]` to a θ for each sample."""

    def __init__(self, fields: int, theta: Tensor) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Conv2d(CONTEXT * fields, 32, 4, 4), nn.GELU(), nn.Conv2d(32, 32, 2, 2), nn.GELU())
        self.head = nn.Linear(32, len(theta), bias=False)
        self.usual = nn.Parameter(theta)

    def forward(self, frames: Tensor) -> Tensor:
        theta: Tensor = self.usual + 0.1 * self.head(self.encoder(frames.flatten(1, 2)).mean((2, 3)))
        return theta


def train(name: str, hypernetwork: nn.Module, advance: Callable[[Tensor, Tensor], Tensor], frames: Tensor, steps: int) -> float:
    """The median seconds of a step."""
    optimizer = torch.optim.Adam(hypernetwork.parameters(), lr=1e-3)
    losses = []
    seconds = []
    for _ in range(steps):
        began = time.perf_counter()
        optimizer.zero_grad()
        predicted = advance(hypernetwork(frames[:, :CONTEXT]), frames[:, CONTEXT - 1])
        loss = (predicted - frames[:, CONTEXT]).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        seconds.append(time.perf_counter() - began)
    median = statistics.median(seconds[1:])
    print(f"{name}: {1e3 * median:.0f} ms a step; the loss went from {losses[0]:.4e} to {losses[-1]:.4e}")
    return median


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=128, help="along each axis")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--steps", type=int, default=8)
    args = parser.parse_args()

    simulator = f"simulate:diffusion-reaction,grid={args.cells}x{args.cells},trajectories={args.batch},frames={CONTEXT + 1}"
    frames = torch.from_numpy(discoc.read(simulator))
    spec = discoc.Spec("disco", width=8)
    f = spec.compile(grid=frames.shape[3:], fields=2, boundary="wall", method="rk4", solver_steps=SOLVER_STEPS)
    hypernetwork = Hypernetwork(2, torch.from_numpy(f.random_theta()))
    peer = UNet(2, ("wall", "wall"), width=8)

    ours = train("discoc", copy.deepcopy(hypernetwork), lambda theta, u: discoc.torch.step(f, theta, u), frames, args.steps)
    theirs = train("PyTorch", hypernetwork, lambda theta, u: advance_exactly(peer, theta, u, SOLVER_STEPS), frames, args.steps)
    print(f"discoc is {theirs / ours:.1f} times as fast")


if __name__ == "__main__":
    main()
