"""Data as a user gives it."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._arrays import arranged, readable
from ._options import StrPath, sorted_out, texts
from ._reports import Report
from ._run import Run

if TYPE_CHECKING:
    import xarray

    from ._native import Predicted

Data: TypeAlias = "StrPath | Sequence[StrPath] | ArrayLike | Mapping[str, ArrayLike] | xarray.Dataset | xarray.DataArray"


class Source(NamedTuple):
    """Data for the native module, and a function that gives predicted frames the form that it had."""

    native: _native.Data
    restore: Callable[[NDArray[np.float32], "Predicted"], Any]


def source(data: Any, reading: Mapping[str, Any]) -> Source:
    """It holds on to the caller's arrays, and copies none that it can read where they lie."""
    options = texts(reading)
    paths = data if isinstance(data, list | tuple) else [data]
    if all(isinstance(path, str | os.PathLike) for path in paths):
        return Source(_native.Data(list(paths), [], options), lambda frames, _: frames)
    xarray = sys.modules.get("xarray")
    if xarray and isinstance(data, xarray.Dataset | xarray.DataArray):
        from ._xarray import Labelled

        labelled = Labelled(data)
        return Source(_native.Data([], labelled.arrays(), options), labelled.restore)
    is_named = isinstance(data, Mapping)
    # `scipy.io.loadmat` adds keys such as `__header__`.
    named = {str(name): values for name, values in data.items() if not str(name).startswith("__")} if is_named else {"u": data}
    given = {name: np.asanyarray(values) for name, values in named.items()}

    def restore(frames: NDArray[np.float32], predicted: "Predicted") -> Any:
        results = {name: own.values for name, own in arranged(frames, predicted, given).items()}
        return results if is_named else results["u"]

    arrays = [_native.Array(name, readable(values), None, {}, {}) for name, values in given.items()]
    return Source(_native.Data([], arrays, options), restore)


def read(data: Data, **options: Any) -> NDArray[np.float32]:
    """The frames that discoc sees in some data, as `[trajectory, time, field, grid..]`.

    It takes the options for reading. A path such as `"simulate:burgers,trajectories=16"` names a simulator.
    """
    reading, running = sorted_out(options, "reading", "run")
    with Run(**running) as run:
        return source(data, reading).native.read(run)


def inspect(data: Data, **options: Any) -> Report:
    """Says how data is read, and what is wrong with it. It takes the options for reading."""
    reading, running = sorted_out(options, "reading", "run")
    with Run(**running) as run:
        return Report(*source(data, reading).native.inspect(run))
