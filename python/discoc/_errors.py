"""What can go wrong. Messages are the command's, so `--time-step` in one means `time_step=`."""

from pathlib import Path


class Error(Exception):
    """Any failure of discoc's."""


class SpecError(Error):
    """Faults in a spec, each with its source line."""


class FileError(Error):
    """A file or an array cannot be read, written or understood."""


class InvalidError(Error, ValueError):
    """Arguments that do not fit each other, or that are too large."""


class NotFiniteError(Error, FloatingPointError):
    """The solver's state or a training run stopped being finite."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped a training run, which is saved in the folder `out`."""

    def __init__(self, out: Path) -> None:
        super().__init__(out)
        self.out = out

    def __str__(self) -> str:
        out = repr(str(self.out))
        return f"the run is saved: train again with out={out}, resume=True to continue, or discoc.load({out}) for its best model"


class Notice(UserWarning):
    """Something was assumed, or looks wrong."""
