"""A compiled operator as functions for `jax.jit`, `jax.grad` and `jax.vmap`.

They are callbacks to the host, so arrays on an accelerator are copied there and back.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ._compiled import Compiled, step_work
from ._errors import InvalidError

__all__ = ["rate", "step"]


def rate(
    f: Compiled,
    theta: ArrayLike | None,
    u: ArrayLike,
    *,
    constants: ArrayLike | None = None,
    learned: Mapping[str, ArrayLike] | None = None,
) -> jax.Array:
    """du/dt, differentiable once and in reverse mode in θ, `u` and `learned`.

    Its arguments are those of `Compiled.rate`, and it computes in float32. To `jax.jit`, `f` is static.
    """
    return _apply(f, "rate", theta, u, constants, learned)


def step(
    f: Compiled,
    theta: ArrayLike | None,
    u: ArrayLike,
    *,
    constants: ArrayLike | None = None,
    learned: Mapping[str, ArrayLike] | None = None,
    adjoint: str = "discrete",
) -> jax.Array:
    """The state one frame later, by the spec's solver. Otherwise it is as `rate`.

    The `"discrete"` adjoint is the exact gradient of the steps that were taken. The memory of the `"continuous"` one does not
    grow with those steps.
    """
    return _apply(f, step_work(adjoint), theta, u, constants, learned)


def _floats(values: Any) -> Any:
    if values is not None and jnp.iscomplexobj(values):
        raise TypeError("discoc.jax takes arrays of real numbers")
    return None if values is None else jnp.asarray(values, jnp.float32)


def _apply(f: Compiled, work: str, theta: Any, u: Any, constants: Any, learned: Mapping[str, ArrayLike] | None) -> jax.Array:
    u = jnp.asarray(u)
    theta, state, constants = f._broadcast(jnp, _floats(theta), _floats(u), _floats(constants))
    weights = f._joined(jnp, learned and {name: _floats(values) for name, values in learned.items()})
    result: jax.Array = _operator(f, work, theta, state, None if constants is None else _without_gradient(constants), weights)
    return result.astype(u.dtype) if jnp.issubdtype(u.dtype, jnp.floating) else result


@jax.custom_jvp
def _without_gradient(constants: jax.Array) -> jax.Array:
    return constants


@_without_gradient.defjvp
def _refuse_gradient(*_: Any) -> Any:
    raise InvalidError("there is no gradient for `constants`: use jax.lax.stop_gradient, or make them a slice of θ")


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _operator(f: Compiled, work: str, theta: Any, u: jax.Array, constants: Any, weights: Any) -> Any:
    return _call(f, work, theta, u, constants, weights, None)[0]


def _forward(f: Compiled, work: str, *operands: Any) -> tuple[jax.Array, tuple[Any, ...]]:
    return _operator(f, work, *operands), operands


def _pull_back(f: Compiled, work: str, operands: tuple[Any, ...], cotangent: jax.Array) -> tuple[Any, ...]:
    theta, _, _, weights = operands
    of_u, sums = _call(f, work, *operands, cotangent)

    def summed(gradient: jax.Array, given: Any) -> Any:
        return None if given is None else gradient.sum(tuple(range(gradient.ndim - given.ndim)))

    return summed(sums[..., : f.theta_size], theta), of_u, None, summed(sums[..., f.theta_size :], weights)


_operator.defvjp(_forward, _pull_back)


@partial(jax.jit, static_argnums=(0, 1))
def _call(f: Compiled, work: str, theta: Any, u: jax.Array, constants: Any, weights: Any, cotangent: Any) -> Any:
    """Each operand gets as many leading axes as `u`, so that those which `vmap` puts before them line up."""
    rank = u.ndim - len(f.shape)
    ranks = (1, len(f.shape), len(f.shape), 1, len(f.shape))
    operands = [theta, u, constants, weights, cotangent]
    aligned = [None if own is None else own[(None,) * (rank + trailing - own.ndim)] for own, trailing in zip(operands, ranks)]
    sums = None if cotangent is None else jax.ShapeDtypeStruct(f._sums_shape(u), jnp.float32)
    results = (jax.ShapeDtypeStruct(u.shape, jnp.float32), sums)
    return jax.pure_callback(partial(_on_host, f, work), results, *aligned, vmap_method="expand_dims")


def _on_host(f: Compiled, work: str, *operands: Any) -> Any:
    arrays: list[Any] = [None if own is None else np.asarray(own) for own in operands]
    theta, u, constants, weights, cotangent = arrays
    # One call has one set of learned weights.
    if weights is not None and weights.size > weights.shape[-1]:
        count = max(len(own) for own in arrays if own is not None)
        each = [_on_host(f, work, *(None if own is None else own[index % len(own)] for own in arrays)) for index in range(count)]
        return jax.tree.map(lambda *parts: np.stack(parts), *each)
    if cotangent is not None:
        u, cotangent = np.broadcast_arrays(u, cotangent)
    if theta is not None and theta.size == f.theta_size:
        theta = theta.reshape(-1)
    theta, u, constants = f._broadcast(np, theta, u, constants)
    return f._run_on_host(work, theta, u, constants, weights, None if cotangent is None else np.broadcast_to(cotangent, u.shape))
