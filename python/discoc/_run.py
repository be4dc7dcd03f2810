"""Where a long call runs, and how it shows its notices and its progress."""

import html
import sys
import time
import warnings
from pathlib import Path
from types import FrameType
from typing import Any

from ._errors import InvalidError, Notice

# In seconds. A call that ends sooner shows nothing.
_DELAY = 0.5
_BETWEEN_UPDATES = 0.1
_BAR_CELLS = 24


def notice(text: str) -> None:
    """Warns at the line that called into this package."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and Path(frame.f_code.co_filename).parent == Path(__file__).parent:
        frame = frame.f_back
        level += 1
    warnings.warn(text, Notice, stacklevel=level)


class _TerminalBar:
    def show(self, share: float, label: str) -> None:
        filled = round(share * _BAR_CELLS)
        self._write(f"{'#' * filled:-<{_BAR_CELLS}} {label}")

    def clear(self) -> None:
        self._write("")

    def _write(self, line: str) -> None:
        # Without wrapping, so that the next line overwrites all of this one.
        print(f"\r\x1b[?7l{line}\x1b[K\x1b[?7h", end="", file=sys.stderr, flush=True)


class _NotebookBar:
    def __init__(self) -> None:
        from IPython.display import DisplayHandle

        self._handle = DisplayHandle()
        self._handle.display({"text/plain": ""}, raw=True)

    def show(self, share: float, label: str) -> None:
        self._handle.update({"text/plain": label, "text/html": f'<progress value="{share:.3f}"></progress> {html.escape(label)}'}, raw=True)

    def clear(self) -> None:
        self._handle.update({"text/plain": ""}, raw=True)


def _is_in_notebook() -> bool:
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


class Listener:
    """The native module calls it on the caller's thread."""

    def __init__(self, progress: bool | None) -> None:
        self._is_shown = (_is_in_notebook() or bool(sys.stderr and sys.stderr.isatty())) if progress is None else progress
        self._bar: _TerminalBar | _NotebookBar | None = None
        self._due = time.monotonic() + _DELAY
        # The time and the share at which this stage of the work was first heard of.
        self._start = (0.0, float("inf"))

    def notice(self, text: str) -> None:
        self.clear()
        notice(text)

    def advance(self, share: float, label: str) -> None:
        now = time.monotonic()
        if share <= self._start[1]:
            self._start = (now, share)
        if not self._is_shown or now < self._due:
            return
        self._due = now + _BETWEEN_UPDATES
        began, first = self._start
        left = f"{(now - began) * (1 - share) / (share - first):.0f} s left" if share > first else ""
        self._bar = self._bar or (_NotebookBar() if _is_in_notebook() else _TerminalBar())
        self._bar.show(share, ", ".join(filter(None, [f"{share:.0%}", label, left])))

    def clear(self) -> None:
        if self._bar:
            self._bar.clear()


class Run:
    """The options that every long call takes. As a context, it leaves no progress bar behind."""

    def __init__(
        self,
        device: Any = None,
        precision: str = "fp32",
        threads: int | None = None,
        overwrite: bool = False,
        progress: bool | None = None,
    ) -> None:
        if threads is not None and not 1 <= threads <= 1024:
            raise InvalidError(f"`threads` is from 1 to 1024, but it is {threads}")
        self.device = str(device or "cpu")
        self.precision = precision
        self.threads = threads or 0
        self.overwrite = overwrite
        self.listener = Listener(progress)

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, *_: object) -> None:
        self.listener.clear()
