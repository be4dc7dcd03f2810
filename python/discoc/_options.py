"""Keyword arguments as the text that the command's flags take."""

import difflib
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from . import _native
from ._errors import InvalidError

StrPath = str | os.PathLike[str]
Texts = list[tuple[str, str]]

_NAMES = _native.settings() | {"run": ["device", "precision", "threads", "overwrite", "progress"]}


def text(value: Any) -> str:
    """`True` is `true`, `slice(10, 50)` is `10..50`, and `(64, 64)` is `64,64`."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, slice | range) and value.step in (None, 1):
        return "..".join("" if end is None else str(end) for end in (value.start, value.stop))
    if isinstance(value, list | tuple | range):
        return ",".join(map(text, value))
    return str(value)


def texts(options: Mapping[str, Any]) -> Texts:
    """None leaves an option at its default."""
    return [(name, text(value)) for name, value in options.items() if value is not None]


def whole(**numbers: Any) -> dict[str, Any]:
    """The same, if each is None or a whole number from 0 on."""
    for name, value in numbers.items():
        if value is not None and not (isinstance(value, int | np.integer) and 0 <= value < 2**64):
            hint = ". To go on from the end, give only the last frames" * (name == "start")
            raise InvalidError(f"`{name}` is a whole number from 0 on, but it is {value!r}{hint}")
    return numbers


def parameter_texts(parameters: Mapping[str, Any]) -> Texts:
    """A spec writes its lists in brackets."""

    def expression(value: Any) -> str:
        return f"[{', '.join(map(expression, value))}]" if np.ndim(value) else text(value)

    return [(name, expression(value)) for name, value in parameters.items()]


def sorted_out(options: Mapping[str, Any], *kinds: str, own: Iterable[str] = ()) -> list[dict[str, Any]]:
    """The options of each of these kinds. `own` has a function's other keywords, for the hint if one is mistyped."""
    known = [name for kind in kinds for name in _NAMES[kind]]
    for name in options:
        if name not in known:
            close = difflib.get_close_matches("rate" if name in ("lr", "learning_rate") else name, [*known, *own], n=1)
            hint = f"did you mean `{close[0]}`?" if close else f"the options are {', '.join([*own, *known])}"
            hint += f". A spec's parameter goes in `Spec(..., {name}=...)`" * (not close and "training" in kinds)
            raise TypeError(f"there is no option `{name}`: {hint}")
    return [{name: value for name, value in options.items() if name in _NAMES[kind]} for kind in kinds]
