"""Models, and the operators that they discover."""

import html
import inspect
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._data import Data, Source, source
from ._errors import InvalidError
from ._options import StrPath, parameter_texts, sorted_out, texts, whole
from ._reports import Report, Scores
from ._run import Run
from ._spec import Spec

if TYPE_CHECKING:
    import sympy

_ADAPTING = {"system": None, "compose": False, "dictionary": None, "refine": 0, "refine_rate": None}


class _Call(NamedTuple):
    model: _native.Model
    source: Source
    adapting: dict[str, Any]
    run: Run


class Model:
    """All that a prediction needs. `train` and `load` give one.

    `predict`, `evaluate` and `discover` take their commands' options as keywords: those for reading data, such as `axes`; those
    of the solver, such as `method`; `system`, `compose`, `dictionary`, `refine` and `refine_rate`; and `device`,
    `precision` and `threads`.

    Attributes:
        report: what its training or its discovery had to say, or None if it was loaded.
    """

    def __init__(self, native: _native.Model, report: Report | None = None) -> None:
        self._native = native
        self.report = report

    def _call(self, method: Callable[..., Any], data: Data, options: dict[str, Any]) -> _Call:
        adapting = {name: options.pop(name, usual) for name, usual in _ADAPTING.items()}
        own = [name for name, kind in inspect.signature(method).parameters.items() if name != "data" and kind.kind != kind.VAR_KEYWORD]
        reading, solver, running = sorted_out(options, "reading", "solver", "run", own=[*own, *adapting])
        if adapting["dictionary"] is not None:
            for_all = {name: value for name, value in reading.items() if name not in ("trajectories", "skip", "frames")}
            adapting["dictionary"] = source(adapting["dictionary"], for_all).native
        whole(refine=adapting["refine"])
        model = self._native.with_solver(texts(solver)) if solver else self._native
        return _Call(model, source(data, reading), adapting, Run(**running))

    def predict(
        self,
        data: Data,
        steps: int = 1,
        *,
        start: int = 0,
        time_step: float | None = None,
        discover_once: bool = False,
        rediscover: bool = False,
        samples: int | None = None,
        seed: int = 0,
        out: StrPath | None = None,
        **options: Any,
    ) -> Any:
        """The `steps` frames that follow the context which begins at the frame `start`, in each trajectory.

        They have the form that `data` has: its kind, its axes and its type of floats. For files they are
        `[trajectory, time, field, grid..]`. A trajectory that blows up is NaN from there on, with a `Notice`.

        Args:
            time_step: for a discovered operator, the time between the frames, if not the data's.
            discover_once: whether to discover θ from the first context only, and keep it.
            rediscover: whether to discover θ again for each frame, even if the spec would keep it.
            samples: for a fitted equation, how many sets of coefficients to draw with `seed`. The result is then the pair of
                their rollouts' mean and deviation.
            out: a file for the frames, which are then not held in memory. The result is then the command's `Report`.
        """
        _refuse_together(discover_once=discover_once, rediscover=rediscover)
        model, (native, restore), adapting, run = self._call(self.predict, data, options)
        given = whole(steps=steps, start=start, samples=samples or 0, seed=seed)
        given |= {"time_step": time_step, "discover_once": discover_once, "rediscover": rediscover, "out": out}
        with run:
            predicted, report = model.predict(run, native, adapting, given)
        if out is not None:
            return Report(*report)
        if samples:
            return tuple(restore(half, predicted) for half in np.split(predicted["frames"], 2, axis=2))
        return restore(predicted["frames"], predicted)

    def evaluate(
        self,
        data: Data,
        *,
        split: str = "test",
        horizons: Sequence[int] | None = None,
        windows: int | None = None,
        discover_once: bool = False,
        rediscover: bool = False,
        swap_theta: bool = False,
        report: StrPath | None = None,
        **options: Any,
    ) -> Scores:
        """Scores its rollouts, as `discoc eval` does.

        Args:
            split: `"test"` for the trajectories that it has not trained on, `"valid"` or `"all"`.
            horizons: how many frames ahead to score.
            windows: the most contexts of each system to roll out.
            swap_theta: whether to give each context the θ of another trajectory, to see how much θ matters.
            report: an `.html` file for curves and rollouts.
        """
        theta = {"discover_once": discover_once, "rediscover": rediscover, "swap_theta": swap_theta}
        _refuse_together(**theta)
        model, (native, _), adapting, run = self._call(self.evaluate, data, options)
        given = {"split": split, "horizons": None if horizons is None else np.ravel(horizons).tolist()} | whole(windows=windows)
        with run:
            nrmse, persistence, summary = model.evaluate(run, native, adapting, given | theta | {"report": report})
        return Scores(nrmse, persistence, *summary)

    def discover(
        self,
        data: Data,
        *,
        trajectory: int | None = None,
        start: int = 0,
        out: StrPath | None = None,
        spec_out: StrPath | None = None,
        report: StrPath | None = None,
        **options: Any,
    ) -> "Operator":
        """The operator that it finds in one trajectory or, for a spec such as `equation`, the equation that fits them all.

        Args:
            trajectory: counted from 0. Without it, the first, or all for an equation.
            start: the context's first frame.
            out: a file to save the operator in.
            spec_out: for an equation, a `.disco` file to write it in.
            report: for an equation, an `.html` file about the fit.
        """
        model, (native, _), adapting, run = self._call(self.discover, data, options)
        given = whole(trajectory=trajectory, start=start) | {"out": out, "spec_out": spec_out, "report": report}
        with run:
            found, summary = model.discover(run, native, adapting, given)
        return Operator(found, Report(*summary))

    def save(self, out: StrPath, *, overwrite: bool = False) -> None:
        """Writes the file that `load` and the commands read. Another program's file in its place is kept, unless `overwrite`."""
        self._native.save(Run(overwrite=overwrite), out)

    def tensor(self, name: str) -> NDArray[np.float32]:
        """A copy of a weight or of a slice of a discovered θ, by its name in the model's file, such as `theta.speed_x`."""
        values = self._native.tensor(name)
        if values is None:
            raise KeyError(name)
        return values

    @cached_property
    def _description(self) -> Report:
        return Report(*self._native.describe())

    def __getstate__(self) -> tuple[bytes, Report | None]:
        return self._native.to_bytes(), self.report

    def __setstate__(self, state: tuple[bytes, Report | None]) -> None:
        stored, self.report = state
        self._native = _native.Model.from_bytes("<model>", stored)

    def __repr__(self) -> str:
        scored = [own for own in (self.report["systems"] if self.report else []) if None not in (own["nrmse"], own["persistence"])]
        lines = [f"test NRMSE of {own['system']} at t+1: {own['nrmse']:.2e} (standing still: {own['persistence']:.2e})" for own in scored]
        return "\n".join([self._description.text, *lines])

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


class Operator(Model):
    """One system's evolution, in its data's units. It predicts from a single frame."""

    @cached_property
    def equation(self) -> "sympy.Eq | sympy.Tuple":
        """A fitted equation as SymPy's `Eq(u_t, 0.1*u_xx - u*u_x)`, or a tuple with one for each of several fields.

        Fields and their derivatives are plain symbols. `report["terms"]` has each coefficient's error.
        """
        import sympy

        if "equation" not in self._description.json:
            raise AttributeError('this operator is a network, and has no equation: use discoc.load("equation").discover(data)')
        equations = []
        for field, rate in self._description["equation"].items():
            # SymPy and Python have their own meanings for many names that a field may have.
            symbols = {name: sympy.Symbol(name) for name in re.findall(r"\b[^\W\d]\w*\b(?!\()", rate)}
            equations.append(sympy.Eq(sympy.Symbol(f"{field}_t"), sympy.sympify(rate, symbols)))
        return equations[0] if len(equations) == 1 else sympy.Tuple(*equations)

    @property
    def time_unit(self) -> str | None:
        """What its rates are per, if its data had dates or a unit of time."""
        unit = self._description["found"].get("time_unit")
        return unit and str(unit["text"]).partition(" since ")[0]

    @cached_property
    def _dynamics(self) -> _native.Dynamics:
        return self._native.dynamics(Run())

    @property
    def shape(self) -> tuple[int, ...]:
        """That of a state on the grid that it was found on: `[field, grid..]`, with any hidden fields last."""
        return tuple(self._dynamics.shape())

    def rhs(self, t: float, u: ArrayLike, inputs: ArrayLike | Callable[[float], ArrayLike] = ()) -> NDArray[np.float64]:
        """du/dt, as `scipy.integrate.solve_ivp` calls it. `u` has `shape`, or is flat, and so is the result.

        It is computed in 32 bits, so ask a solver for no less than `rtol=1e-6`.
        If the operator has inputs, they are `[input, grid..]`, or a function that gives those for a time.
        """
        state = np.asarray(u).astype(np.float32, order="C", casting="same_kind", copy=False)
        if state.ndim > 1 and state.squeeze().shape not in (tuple(length for length in self.shape if length != 1), (state.size,)):
            raise InvalidError(f"`u` must have the shape {self.shape}, or be flat, but it has {state.shape}")
        given = np.ascontiguousarray(inputs(t) if callable(inputs) else inputs, np.float32)
        return self._dynamics.rate(t, state, given).reshape(state.shape).astype(np.float64)

    def export(
        self,
        out: StrPath,
        *,
        grid: Sequence[int] | None = None,
        spacing: float | Sequence[float] = (),
        target: str = "cpu",
        name: str | None = None,
    ) -> Report:
        """Writes it to a folder as a library for C, Fortran and Python that needs nothing of discoc, as `discoc export` does."""
        given = {"grid": None if grid is None else np.ravel(grid).tolist(), "spacing": np.ravel(spacing).tolist()}
        with Run() as run:
            return Report(*self._native.export(run, out, given | {"target": target, "name": name}))

    def __repr__(self) -> str:
        return (self.report or self._description).text + f"\nt is in {self.time_unit}" * bool(self.time_unit)

    def _repr_markdown_(self) -> str | None:
        if "latex" not in self._description.json:
            return None
        equations = "".join(f"$$ {line} $$\n\n" for line in self._description["latex"])
        return equations + "".join(f"    {line}\n" for line in repr(self).splitlines())

    def _repr_html_(self) -> str | None:  # type: ignore[override]
        # A notebook prefers HTML, in which not all of them set formulas.
        return None if "latex" in self._description.json else super()._repr_html_()


def load(path: Spec | StrPath, /, **parameters: Any) -> Model:
    """Reads a model's or an operator's file, a run's folder, `"pretrained"`, or a spec with nothing to learn, such as `"equation"`.

    Keywords give the spec's parameters other values. A discovered operator comes back as an `Operator`.
    """
    if isinstance(path, Spec):
        return Model(path._native.set(parameter_texts(parameters)).model())
    model = Model(_native.Model.load(Run(), path, parameter_texts(parameters)))
    return Operator(model._native) if "found" in model._description.json else model


def _refuse_together(**switches: bool) -> None:
    given = [name for name, is_given in switches.items() if is_given]
    if len(given) > 1:
        raise InvalidError(f"{' and '.join(given)} exclude each other")
