"""The `discoc` command."""

import signal
import sys

from . import _native


def main() -> None:
    """Runs the command line, and exits with its status."""
    # Python's own handler would only note Ctrl-C, for after the command.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(0 if _native.command(["discoc", *sys.argv[1:]]) else 1)


if __name__ == "__main__":
    main()
