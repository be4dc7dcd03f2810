"""xarray's objects on their way in, as their NetCDF file would be read, and predicted frames in their form."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from . import _native
from ._arrays import FIELD, GRID, TIME, TRAJECTORY, arranged, readable

if TYPE_CHECKING:
    from ._native import Predicted

_UNNAMED = "u"
_VALID_RANGE = ("valid_range", "valid_min", "valid_max")


def _has_labels(variable: xr.Variable) -> bool:
    return variable.ndim == 1 and variable.dtype.kind in "UOT" and all(isinstance(label, str) for label in variable.values)


def _encoded(variable: xr.Variable) -> xr.Variable:
    """Dates and durations become numbers with `units`: those of the file that they came from, if any."""
    # xarray would count a lone time in days, whose fractions are not exact.
    if variable.size == 1 and variable.dtype.kind in "Mm" and "units" not in variable.encoding:
        variable = variable.copy(deep=False)
        variable.encoding = {"units": "seconds" + f" since {variable.values.flat[0]}" * (variable.dtype.kind == "M"), "dtype": "float64"}
    return xr.coders.CFTimedeltaCoder().encode(xr.coders.CFDatetimeCoder().encode(variable))


class Labelled:
    """A Dataset or a DataArray."""

    def __init__(self, given: xr.Dataset | xr.DataArray) -> None:
        self._given = given
        # `Dataset.to_dataarray` keeps the variables' names as labels.
        self._stacked = None
        if isinstance(given, xr.DataArray):
            labelled = (name for name in ("variable", "field", "channel") if name in given.dims and _has_labels(given[name].variable))
            self._stacked = next(labelled, None) if given.name is None else None
            given = given.to_dataset(self._stacked) if self._stacked else given.to_dataset(name=given.name or _UNNAMED)
        self._dataset = given
        self._variables = {str(name): variable for name, variable in given.variables.items()}

    def arrays(self) -> list[_native.Array]:
        """Those that hold numbers."""
        labels = {name: list(map(str, own.values)) for name, own in self._variables.items() if own.dims == (name,) and _has_labels(own)}
        auxiliary = " ".join(str(name) for name in self._dataset.coords if name not in self._dataset.dims)
        arrays = []
        for name, variable in self._variables.items():
            variable = _encoded(variable)
            if variable.dtype.kind not in "biufc":
                continue
            attributes: dict[str, Any] = {"coordinates": auxiliary}
            for key, value in variable.attrs.items():
                if isinstance(value, str):
                    attributes[str(key)] = value
                elif isinstance(value, int | float | np.ndarray | np.generic) and np.asarray(value).dtype.kind in "biuf":
                    attributes[str(key)] = np.ravel(value).astype(float).tolist()
            # xarray unpacks the values, but leaves the range that the packed ones had.
            if "scale_factor" in variable.encoding or "add_offset" in variable.encoding:
                attributes = {key: value for key, value in attributes.items() if key not in _VALID_RANGE}
            arrays.append(_native.Array(name, readable(variable.values), list(map(str, variable.dims)), attributes, labels))
        return arrays

    def restore(self, frames: NDArray[np.float32], predicted: "Predicted") -> xr.Dataset | xr.DataArray:
        """With its coordinates and its constant variables, and the times of the frames."""
        fields = {}
        names: dict[int, str] = {}
        chosen: dict[str, list[int]] = {}
        results = arranged(frames, predicted, self._variables)
        for name, own in results.items():
            dimensions = self._variables[name].dims
            names |= {role: str(dimensions[axis]) for role, axis in zip(own.roles, own.sources) if axis is not None and role != FIELD}
        names.setdefault(TIME, "time")
        for name, own in results.items():
            given = self._variables[name]
            dimensions = tuple(names[role] if axis is None else str(given.dims[axis]) for role, axis in zip(own.roles, own.sources))
            attributes = {key: value for key, value in given.attrs.items() if key not in ("scale_factor", "add_offset", *_VALID_RANGE)}
            fields[name] = xr.Variable(dimensions, own.values, attributes)
            sizes = zip(dimensions, own.roles, own.values.shape)
            chosen |= {key: own.components for key, role, size in sizes if role == FIELD and 0 < size < given.sizes[key]}
        if TRAJECTORY in names:
            chosen[names[TRAJECTORY]] = predicted["trajectories"]

        grid = {names[GRID + axis]: (size, predicted["coordinates"][axis]) for axis, size in enumerate(frames.shape[GRID:])}
        changed = {name: coordinates for name, (size, coordinates) in grid.items() if size != self._dataset.sizes[name]}
        rest = self._dataset.drop_vars([*fields, names[TIME]], errors="ignore")
        rest = rest.drop_dims([names[TIME], *changed], errors="ignore").isel(chosen, missing_dims="ignore")
        coordinates = {name: (name, own, self._dataset[name].attrs) for name, own in changed.items() if own and name in self._variables}
        result = rest.assign(fields).assign_coords(coordinates | self._times(predicted, names))
        if isinstance(self._given, xr.Dataset):
            return result
        if not self._stacked:
            return result[next(iter(fields))].rename(self._given.name)
        stacked = result[list(fields)].to_dataarray(self._stacked).assign_attrs(self._given.attrs)
        return stacked.transpose(..., *self._given.dims)

    def _times(self, predicted: "Predicted", names: dict[int, str]) -> dict[str, Any]:
        """They take the type of the given ones, and are left out if there were none."""
        along = ({names[TIME]}, {names[TIME], names.get(TRAJECTORY)})
        candidates = [name for name in ("time", "t", "valid_time", names[TIME]) if name in self._variables]
        name = next((name for name in candidates if name == names[TIME] or set(self._variables[name].dims) in along), None)
        if name is None:
            return {}
        given = self._variables[name]
        times = np.array(predicted["times"])
        dimensions = (names[TIME],) if len(times) == 1 else (names[TRAJECTORY], names[TIME])
        # `dt=` puts numbers without a unit in the place of the data's times.
        attributes = _encoded(given).attrs if predicted["time_unit"] else {}
        variable = xr.Variable(dimensions, times[0] if len(times) == 1 else times, attributes)
        if given.dtype.kind in "MO":
            variable = xr.coders.CFDatetimeCoder(use_cftime=given.dtype.kind == "O").decode(variable)
        elif given.dtype.kind == "m":
            variable = xr.coders.CFTimedeltaCoder().decode(variable)
        return {name if len(times) == 1 or name != names[TIME] else "valid_time": variable.load()}
