"""The errors that a user can mend, and how a command shows them."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Bad data, files or settings. The message names the cause and, where it can, the fix."""


class DivergenceError(InputError):
    """Training reached a loss or weights that are not finite."""


def require(condition: bool, message: str) -> None:
    if not condition:
        raise InputError(message)


@contextmanager
def plain_errors() -> Iterator[None]:
    """Show a command's warnings and mendable errors as plain lines, without tracebacks."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: print(f"warning: {message}", file=sys.stderr)
        try:
            yield
        except (InputError, OSError) as error:
            print(f"error: {error}", file=sys.stderr)
            raise SystemExit(2) from None
        except KeyboardInterrupt:
            print("stopped", file=sys.stderr)
            raise SystemExit(130) from None
