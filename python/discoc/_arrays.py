"""NumPy's arrays on their way in, and predicted frames in their form."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from ._native import Predicted

# The axes of predicted frames. Those of the grid follow.
TRAJECTORY, TIME, FIELD, GRID = range(4)


def readable(values: Any) -> NDArray[Any]:
    """The array itself, unless discoc cannot read it where it lies."""
    if np.ma.isMaskedArray(values) and np.ma.is_masked(values):
        values = np.ma.filled(values.astype(np.result_type(values.dtype, np.float32)), np.nan)
    array = np.asarray(values)
    if array.dtype.char in "gG":
        return array.astype(np.float64 if array.dtype.char == "g" else np.complex128)
    # Such as bfloat16, which is no type of NumPy's own.
    if array.dtype.kind == "V" and np.can_cast(array.dtype, np.float32):
        return array.astype(np.float32)
    is_reversed_or_repeated = any(length > 1 and stride < array.itemsize for length, stride in zip(array.shape, array.strides))
    return np.ascontiguousarray(array) if is_reversed_or_repeated else array


def in_type_of(values: NDArray[Any], given: np.dtype[Any]) -> NDArray[Any]:
    """Results are no integers, whatever went in."""
    return values.astype(given.newbyteorder("="), copy=False) if given.kind in "fc" else values


class Arranged(NamedTuple):
    """One array's predicted frames."""

    values: NDArray[Any]
    # For each axis, which that is among those of the frames, and among those of the given array, if it has it.
    roles: list[int]
    sources: list[int | None]
    components: list[int]


def arranged(frames: NDArray[np.float32], predicted: "Predicted", given: Mapping[str, Any]) -> dict[str, Arranged]:
    """For each of the given arrays that holds a predicted field."""
    results = {}
    for name in dict.fromkeys(array for array, *_ in predicted["places"]):
        own = [(field, *place[1:]) for field, place in enumerate(predicted["places"]) if place[0] == name]
        parts = {(component, is_imaginary): frames[:, :, field] for field, _, is_imaginary, component in own}
        components = sorted({component for component, _ in parts})
        is_complex = any(is_imaginary for _, is_imaginary in parts)
        if len(own) == frames.shape[FIELD] and list(parts) == [(component, False) for component in components]:
            values = frames
        elif is_complex:
            values = np.stack([parts.get((index, False), 0) + 1j * parts.get((index, True), 0) for index in components], FIELD)
        else:
            values = np.stack([parts[index, False] for index in components], FIELD)
        results[name] = _with_axes(in_type_of(values, given[name].dtype), own[0][1], given[name].shape, components)
    return results


def _with_axes(values: NDArray[Any], roles: list[int], shape: tuple[int, ...], components: list[int]) -> Arranged:
    """Axes that the array lacked come first, if they are needed: time for one that was a single frame."""
    added = [role for role, length in enumerate(values.shape) if role not in (*roles, FIELD) and (length > 1 or role == TIME)]
    field_axes = [axis for axis, role in enumerate(roles) if role == FIELD]
    lengths = [shape[axis] for axis in field_axes]
    if math.prod(lengths) != len(components):
        longest = lengths.index(max(lengths))
        lengths = [len(components) if place == longest else 1 for place in range(len(lengths))]
    wanted = [*added, *roles]
    # A stable sort gives the axes in the order that the frames have them.
    order = np.argsort(wanted, kind="stable")
    remaining = iter(lengths)
    in_order = values.reshape([next(remaining) if wanted[axis] == FIELD else values.shape[wanted[axis]] for axis in order])
    return Arranged(in_order.transpose(np.argsort(order)), wanted, [*[None] * len(added), *range(len(roles))], components)
