"""A compiled operator as PyTorch's custom operators, which autograd differentiates and `torch.compile` traces.

CUDA tensors pass by DLPack, in the order of the current stream. That has not run on a GPU.
"""

import itertools
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from . import _native
from ._compiled import BY_KEY, Compiled, step_work
from ._errors import InvalidError

__all__ = ["Operator", "rate", "step"]

# A graph can only pass tensors from its forward to its backward pass, so a tape goes as a ticket, and lives as long as that.
_tapes: dict[int, _native.Tape] = {}
_ticket_numbers = itertools.count(1)


def rate(
    f: Compiled, theta: Tensor | None, u: Tensor, *, constants: Tensor | None = None, learned: Mapping[str, Tensor] | None = None
) -> Tensor:
    """du/dt, differentiable once in θ, `u` and `learned`. Its arguments are those of `Compiled.rate`, and it computes in float32."""
    return _apply(f, "rate", theta, u, constants, learned)


def step(
    f: Compiled,
    theta: Tensor | None,
    u: Tensor,
    *,
    constants: Tensor | None = None,
    learned: Mapping[str, Tensor] | None = None,
    adjoint: str = "discrete",
) -> Tensor:
    """The state one frame later, by the spec's solver. Otherwise it is as `rate`.

    The `"discrete"` adjoint is the exact gradient of the steps that were taken. The memory of the `"continuous"` one does not
    grow with those steps.
    """
    return _apply(f, step_work(adjoint), theta, u, constants, learned)


class Operator(torch.nn.Module):
    """A compiled operator, with the layers that its spec marks `weights: learned` as parameters.

    Their initial values come from PyTorch's own generator.
    """

    def __init__(self, f: Compiled) -> None:
        super().__init__()
        self.f = f
        for name, values in f.initial_learned(int(torch.randint(2**31, (), device="cpu"))).items():
            self.register_parameter(_parameter_name(name), torch.nn.Parameter(torch.tensor(values)))

    @property
    def learned(self) -> dict[str, Tensor]:
        """The parameters, by their names in the spec."""
        return {name: getattr(self, _parameter_name(name)) for name in self.f.learned}

    def forward(self, theta: Tensor | None, u: Tensor, constants: Tensor | None = None) -> Tensor:
        """du/dt."""
        return rate(self.f, theta, u, constants=constants, learned=self.learned)

    def step(self, theta: Tensor | None, u: Tensor, constants: Tensor | None = None, *, adjoint: str = "discrete") -> Tensor:
        """The state one frame later."""
        return step(self.f, theta, u, constants=constants, learned=self.learned, adjoint=adjoint)

    def extra_repr(self) -> str:
        return repr(self.f)[1:-1]


def _parameter_name(name: str) -> str:
    """PyTorch allows no dots, nor names that a module has a use for."""
    return "learned_" + name.replace(".", "/")


def _apply(
    f: Compiled, work: str, theta: Tensor | None, u: Tensor, constants: Tensor | None, learned: Mapping[str, Tensor] | None
) -> Tensor:
    theta, state, constants = f._broadcast(torch, _floats(theta), _floats(u), _floats(constants))
    weights = _floats(f._joined(torch, learned))
    # PyTorch would take a custom operator's tangents to be 0.
    if torch.autograd.forward_ad._current_level >= 0:
        raise InvalidError("discoc has gradients in reverse mode only: use torch.autograd.functional.jacobian, or a backward pass")
    is_recorded = False
    if torch.is_grad_enabled():
        if constants is not None and constants.requires_grad:
            raise InvalidError("there is no gradient for `constants`: detach them, or make them a slice of θ")
        is_recorded = state.requires_grad or theta is not None and theta.requires_grad or weights is not None and weights.requires_grad
    operands = (f._key, "taped" if is_recorded and work == "rate" else work, theta, state, constants, weights)
    result: Tensor
    if _is_traced(operands):
        result = _traced_forward(*operands)[0]
    elif is_recorded:
        result = _Eager.apply(*operands)
    else:
        result = torch.empty_like(state, memory_format=torch.contiguous_format)
        _run(f, work, [theta, state, constants, weights, None, result, None], None)
    return result if u.dtype == torch.float32 or not u.dtype.is_floating_point else result.to(u.dtype)


def _is_traced(operands: tuple[Any, ...]) -> bool:
    """Whether anything but autograd needs to see the call."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or torch.overrides.has_torch_function(operands):
        return True
    return bool(torch._C._are_functorch_transforms_active() or torch._C._len_torch_dispatch_stack())


def _floats(tensor: Tensor | None) -> Any:
    if tensor is not None and (not isinstance(tensor, Tensor) or tensor.is_complex()):
        raise TypeError(f"discoc.torch takes tensors of real numbers, not {getattr(tensor, 'dtype', '')} {type(tensor).__name__}")
    return tensor if tensor is None or tensor.dtype == torch.float32 else tensor.float()


def _run(f: Compiled, work: str, tensors: list[Tensor | None], tape: _native.Tape | None) -> _native.Tape | None:
    capsules = [None if own is None else to_dlpack(own.contiguous()) for own in tensors]
    if all([own is None or own.is_cpu for own in tensors]):
        return f._native.run(work, capsules, tape, None)
    device, *others = {own.device for own in tensors if own is not None}
    if others or device.type != "cuda":
        raise InvalidError(f"the tensors must all be on the CPU or on one CUDA device, not on {', '.join(map(str, [device, *others]))}")
    # discoc makes its GPU's context the thread's current one.
    with torch.cuda.device(device):
        return f._on(str(device)).run(work, capsules, tape, torch.cuda.current_stream().cuda_stream)


def _forward(
    key: str, work: str, theta: Tensor | None, u: Tensor, constants: Tensor | None, weights: Tensor | None
) -> tuple[Tensor, Tensor]:
    result = u.new_empty(u.shape)
    tape = _run(BY_KEY[key], work, [theta, u, constants, weights, None, result, None], None)
    ticket = np.zeros(1, np.int64)
    if tape:
        ticket[0] = number = next(_ticket_numbers)
        _tapes[number] = tape
        weakref.finalize(ticket, _tapes.pop, number, None)
    return result, torch.from_numpy(ticket)


def _forward_shapes(key: str, work: str, theta: Tensor | None, u: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return u.new_empty(u.shape), u.new_empty(1, dtype=torch.int64, device="cpu")


def _keep(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    key, ctx.work, *tensors = inputs
    ctx.f = BY_KEY[key]
    ctx.save_for_backward(*tensors, output[1])


def _pull_back(ctx: Any, cotangent: Tensor, *_: Any) -> tuple[Tensor | None, ...]:
    theta, u, constants, weights, ticket = ctx.saved_tensors
    of_u, sums = _backward(ctx.f._key, ctx.work, theta, u, constants, weights, cotangent, ticket)
    needs_theta, needs_weights = ctx.needs_input_grad[2], ctx.needs_input_grad[5]
    size = ctx.f.theta_size
    of_theta = sums[..., :size].sum_to_size(theta.shape) if needs_theta else None
    return None, None, of_theta, of_u, None, sums[..., size:].sum_to_size(weights.shape) if needs_weights else None


@torch.library.custom_op("discoc::backward", mutates_args=())
def _backward(
    key: str,
    work: str,
    theta: Tensor | None,
    u: Tensor,
    constants: Tensor | None,
    weights: Tensor | None,
    cotangent: Tensor,
    ticket: Tensor,
) -> tuple[Tensor, Tensor]:
    of_u, sums = _backward_shapes(key, work, theta, u)
    # A second pass finds no tape, and computes du/dt again.
    _run(BY_KEY[key], work, [theta, u, constants, weights, cotangent, of_u, sums], _tapes.pop(int(ticket), None))
    return of_u, sums


def _backward_shapes(key: str, work: str, theta: Tensor | None, u: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return u.new_empty(u.shape), u.new_empty(BY_KEY[key]._sums_shape(u))


class _Eager(torch.autograd.Function):
    """The same, past the dispatcher, which takes several times as long as a small operator does."""

    @staticmethod
    def forward(ctx: Any, *operands: Any) -> Tensor:
        output = _forward(*operands)
        _keep(ctx, operands, output)
        return output[0]

    backward = staticmethod(_pull_back)


def _refuse_second_order(*_: Any) -> None:
    raise InvalidError("discoc has gradients of first order only")


_backward.register_fake(_backward_shapes)
_backward.register_autograd(_refuse_second_order)
_traced_forward = torch.library.custom_op("discoc::forward", _forward, mutates_args=())
_traced_forward.register_fake(_forward_shapes)
_traced_forward.register_autograd(_pull_back, setup_context=_keep)
