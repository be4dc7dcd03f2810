"""Programs in the language."""

import html
import operator
import os
from collections.abc import Sequence
from typing import Any

from . import _native
from ._compiled import Compiled
from ._options import StrPath, parameter_texts, sorted_out, texts
from ._run import Run


class Spec:
    """A `.disco` file or the name of a shipped spec, with values for some of its parameters.

    >>> Spec("disco", width=8)
    Spec('disco', width=8)
    """

    def __init__(self, path: StrPath, /, **parameters: Any) -> None:
        self._start(os.fspath(path), _native.Spec.load(Run(), path), parameters)

    def _start(self, name: str, native: _native.Spec, parameters: dict[str, Any]) -> None:
        self._name = name
        self._parameters = parameters
        self._native = native.set(parameter_texts(parameters))

    @classmethod
    def parse(cls, text: str, name: str = "<text>", /, **parameters: Any) -> "Spec":
        """A spec from its source, which may `use` the standard library. Messages call it `name`."""
        spec = cls.__new__(cls)
        spec._start(name, _native.Spec.parse(name, text), parameters)
        return spec

    @property
    def text(self) -> str:
        """Its source."""
        return self._native.text()

    def compile(
        self,
        grid: int | Sequence[int],
        fields: int,
        boundary: str | Sequence[str] | None = None,
        *,
        constants: int = 0,
        spacing: float | Sequence[float] | None = None,
        dt: float | None = None,
        device: str = "cpu",
        threads: int | None = None,
        **solver: Any,
    ) -> Compiled:
        """Builds its operator's kernels, or finds them in the cache.

        `boundary` is `"periodic"` or `"wall"`, for all axes or for each. `constants` counts the fields that are constant in
        time. `spacing` and `dt` are what the spec reads as `spacing` and `time_step`. Other keywords, such as `method` and
        `solver_steps`, override its `solver { … }`.
        """
        spec = Spec.__new__(Spec)
        vars(spec).update(vars(self), _native=self._native.model().with_solver(texts(*sorted_out(solver, "solver"))).spec())
        cells = list(map(operator.index, grid)) if hasattr(grid, "__iter__") else [operator.index(grid)]
        shape = texts({"fields": fields, "boundary": boundary, "constants": constants, "spacing": spacing, "dt": dt})
        return Compiled(spec, cells, shape, str(device), threads)

    def __getstate__(self) -> tuple[str, dict[str, Any], bytes]:
        return self._name, self._parameters, self._native.model().to_bytes()

    def __setstate__(self, state: tuple[str, dict[str, Any], bytes]) -> None:
        self._name, self._parameters, stored = state
        self._native = _native.Model.from_bytes(self._name, stored).spec()

    def __repr__(self) -> str:
        return f"Spec({', '.join([repr(self._name), *(f'{name}={value!r}' for name, value in self._parameters.items())])})"

    def _repr_html_(self) -> str:
        return f"<details><summary><code>{html.escape(repr(self))}</code></summary><pre>{html.escape(self.text)}</pre></details>"
