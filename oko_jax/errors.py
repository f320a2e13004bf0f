"""The errors that a user can mend, and how a command shows them."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

_OUT_OF_MEMORY = "out of memory; use less data, or a smaller image size, batch size or model"


class InputError(ValueError):
    """Bad data, files or settings. The message names the cause and, where it can, the fix."""


class DivergenceError(InputError):
    """Training reached a loss or weights that are not finite."""


def require(condition: bool, message: str) -> None:
    if not condition:
        raise InputError(message)


def is_out_of_memory(error: BaseException) -> bool:
    # JAX has no class for it, and a thread's stack is memory too.
    signs = ("RESOURCE_EXHAUSTED", "Out of memory", "can't start new thread")
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)


@contextmanager
def plain_errors() -> Iterator[None]:
    """Show a command's warnings and mendable errors as plain lines, without tracebacks."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: print(f"warning: {message}", file=sys.stderr)
        try:
            yield
        except BrokenPipeError:  # whoever reads the output, such as `head`, has had enough
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise SystemExit(141) from None
        except (InputError, OSError) as error:
            print(f"error: {error}", file=sys.stderr)
            raise SystemExit(2) from None
        except (MemoryError, RuntimeError, ValueError) as error:
            if not is_out_of_memory(error):
                raise
            detail = str(error).partition("\n")[0]
            print(f"error: {_OUT_OF_MEMORY}{f' ({detail})' * bool(detail)}", file=sys.stderr)
            raise SystemExit(2) from None
        except KeyboardInterrupt:
            print("stopped", file=sys.stderr)
            raise SystemExit(130) from None
