"""A spec's operator on the caller's own θ, and what NumPy, PyTorch and JAX share in calling it."""

import html
import itertools
import math
import weakref
from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._arrays import in_type_of
from ._errors import InvalidError
from ._options import Texts
from ._run import Run

if TYPE_CHECKING:
    from ._spec import Spec

Shape = tuple[int, ...]

# A custom operator of PyTorch's takes text, but no objects.
BY_KEY: "weakref.WeakValueDictionary[str, Compiled]" = weakref.WeakValueDictionary()
_serial_numbers = itertools.count()


class Compiled:
    """What `Spec.compile` gives: an operator for one grid. See also `discoc.torch` and `discoc.jax`.

    A state `u` is `[..., field, grid..]` and θ is `[..., theta_size]`. Their leading axes broadcast against each other.
    A sample's result never depends on its batch or on the number of threads.

    Attributes:
        shape: that of one state, with any hidden fields last.
        theta_size: the number of values in θ.
        layout: the name and the shape of each slice of θ, in order.
        learned: the name and the shape of each layer that the spec marks `weights: learned`.
    """

    def __init__(self, spec: "Spec", grid: list[int], options: Texts, device: str, threads: int | None) -> None:
        self._spec = spec
        self._grid = grid
        self._options = options
        self._device = device
        self._threads = threads
        self._natives: dict[str, _native.Operator] = {}
        self._native = self._on(device)
        self.shape: Shape = tuple(self._native.shapes()[0])
        self._constants_shape: Shape = tuple(self._native.shapes()[1])
        self.layout: dict[str, Shape] = {name: tuple(shape) for name, shape in self._native.layout()}
        self.learned: dict[str, Shape] = {name: values.shape for name, values in self.initial_learned().items()}
        self.theta_size: int = sum(math.prod(shape) for _, shape in self._native.layout())
        self._key = f"operator {next(_serial_numbers)}"
        BY_KEY[self._key] = self

    def _on(self, device: str) -> _native.Operator:
        if device not in self._natives:
            with Run(device, threads=self._threads) as run:
                self._natives[device] = _native.Operator(run, self._spec._native, self._grid, _native.Data([], [], self._options))
        return self._natives[device]

    def random_theta(self, seed: int = 0) -> NDArray[np.float32]:
        """A θ with each weight uniform within 1/sqrt(fan-in)."""
        return self._native.random_theta(seed)

    def initial_learned(self, seed: int = 0) -> dict[str, NDArray[np.float32]]:
        """Values for `learned=` that training could start from."""
        return dict(self._native.initial_learned(seed))

    def rate(
        self, theta: ArrayLike | None, u: ArrayLike, *, constants: ArrayLike | None = None, learned: Mapping[str, ArrayLike] | None = None
    ) -> NDArray[Any]:
        """du/dt. θ may be None if the operator has none, and `constants` is `[..., constant field, grid..]`."""
        return self._with_numpy("rate", theta, u, constants, learned)

    def step(
        self, theta: ArrayLike | None, u: ArrayLike, *, constants: ArrayLike | None = None, learned: Mapping[str, ArrayLike] | None = None
    ) -> NDArray[Any]:
        """The state one frame later, by the spec's solver. Its arguments are those of `rate`."""
        return self._with_numpy("discrete", theta, u, constants, learned)

    def _with_numpy(self, work: str, theta: Any, u: Any, constants: Any, learned: Any) -> NDArray[Any]:
        u = np.asarray(u)
        theta, state, constants = self._broadcast(np, _floats(theta), _floats(u), _floats(constants))
        weights = self._joined(np, learned and {name: _floats(values) for name, values in learned.items()})
        return in_type_of(self._run_on_host(work, theta, state, constants, weights, None)[0], u.dtype)

    def _run_on_host(self, work: str, theta: Any, u: Any, constants: Any, weights: Any, cotangent: Any) -> tuple[NDArray[Any], Any]:
        """The result or, with a cotangent, the state's gradient and then the sums. All has been through `_broadcast`."""
        result = np.empty(u.shape, np.float32)
        sums = None if cotangent is None else np.empty(self._sums_shape(u), np.float32)
        given = [None if own is None else np.ascontiguousarray(own) for own in (theta, u, constants, weights, cotangent)]
        self._native.run(work, [*given, result, sums], None, None)
        return result, sums

    def _sums_shape(self, u: Any) -> Shape:
        """For each sample, the gradient of θ and then that of the learned weights."""
        return (*u.shape[: -len(self.shape)], self.theta_size + sum(math.prod(shape) for shape in self.learned.values()))

    def _broadcast(self, library: ModuleType, theta: Any, u: Any, constants: Any) -> tuple[Any, Any, Any]:
        """Gives all the same leading axes. θ and the constant fields may also keep having none."""
        batch = _leading("u", u, self.shape)
        of_theta = _leading("theta", theta, (self.theta_size,))
        of_constants = _leading("constants", constants, self._constants_shape)
        if of_theta in ((), batch) and of_constants in ((), batch):
            return theta, u, constants
        rank = max(len(batch), len(of_theta), len(of_constants))
        padded = [(1,) * (rank - len(own)) + own for own in (batch, of_theta, of_constants)]
        common = tuple(next((length for length in lengths if length != 1), 1) for lengths in zip(*padded))
        if any(length not in (1, wanted) for own in padded for length, wanted in zip(own, common)):
            raise InvalidError(f"the leading axes do not go together: u has {batch}, theta {of_theta} and constants {of_constants}")
        return (
            library.broadcast_to(theta, (*common, self.theta_size)) if of_theta else theta,
            library.broadcast_to(u, (*common, *self.shape)),
            library.broadcast_to(constants, (*common, *self._constants_shape)) if of_constants else constants,
        )

    def _joined(self, library: ModuleType, learned: Mapping[str, Any] | None) -> Any:
        """The learned weights end to end, or None if the operator has none."""
        given = {name: tuple(values.shape) for name, values in (learned or {}).items()}
        if given != self.learned:
            raise InvalidError(f"`learned` must have the shapes {self.learned}, but it has {given}: see `initial_learned`")
        return library.concatenate([learned[name].reshape(-1) for name in self.learned]) if learned else None

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, (self._spec, self._grid, self._options, self._device, self._threads)

    def __repr__(self) -> str:
        return f"<{self._spec!r} compiled for states of shape {self.shape}, with {self.theta_size:,} values in θ>"

    def _repr_html_(self) -> str:
        layers = [*(("θ", *own) for own in self.layout.items()), *(("learned", *own) for own in self.learned.items())]
        rows = "".join(f"<tr><td>{kind}</td><td>{html.escape(name)}</td><td>{shape}</td></tr>" for kind, name, shape in layers)
        return f"<details><summary>{html.escape(repr(self)[1:-1])}</summary><table>{rows}</table></details>"


def step_work(adjoint: str) -> str:
    """What the native module calls a step whose gradients pass through the solver in this way."""
    if adjoint not in ("discrete", "continuous"):
        raise InvalidError(f"`adjoint` is discrete or continuous, but it is {adjoint!r}")
    return adjoint


def _floats(values: Any) -> Any:
    return None if values is None else np.asarray(values).astype(np.float32, casting="same_kind", copy=False)


def _leading(name: str, values: Any, shape: Shape) -> Shape:
    if values is None and shape[0] == 0:
        return ()
    if values is None or tuple(values.shape[-len(shape) :]) != shape:
        given = "None" if values is None else f"of shape {tuple(values.shape)}"
        raise InvalidError(f"`{name}` must have a shape that ends in {shape}, but it is {given}")
    return tuple(values.shape[: -len(shape)])
