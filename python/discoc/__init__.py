"""A language and compiler for neural PDE operators.

    model = discoc.train("quick", u, axes="trajectory,time,x", boundary="periodic", steps=2000)
    future = model.predict(u[:, :4], steps=100)
    operator = discoc.load("equation").discover(dataset)

`discoc.torch` and `discoc.jax` differentiate a compiled operator. Each is imported when it is first used.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from . import _native
from ._compiled import Compiled
from ._data import inspect, read
from ._errors import Error, FileError, Interrupted, InvalidError, NotFiniteError, Notice, SpecError
from ._model import Model, Operator, load
from ._reports import Report, Scores
from ._spec import Spec
from ._train import train

__version__: str = _native.VERSION
__all__ = [
    "Compiled",
    "Error",
    "FileError",
    "Interrupted",
    "InvalidError",
    "Model",
    "NotFiniteError",
    "Notice",
    "Operator",
    "Report",
    "Scores",
    "Spec",
    "SpecError",
    "inspect",
    "load",
    "read",
    "train",
]

if TYPE_CHECKING:
    from . import jax as jax
    from . import torch as torch
else:

    def __getattr__(name: str) -> ModuleType:
        if name in ("torch", "jax"):
            return importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
