"""Hyperparameters as they are typed on a command line."""

import ast
import difflib
import math
from collections.abc import Collection, Sequence
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from oko_jax.errors import InputError

_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def parse_flags(args: Sequence[str]) -> dict[str, str]:
    """`--batch-size 8 --k=2 --mirror` -> {"batch_size": "8", "k": "2", "mirror": "true"}."""
    words: dict[str, list[str]] = {}
    for arg in args:
        if arg.startswith("--"):
            name, _, value = arg[2:].partition("=")
            values = words[name.replace("-", "_")] = [value] if value else []
        elif words:
            values.append(arg)
        else:
            raise InputError(f"{arg!r} belongs to no option; see --help")
    return {name: " ".join(values) or "true" for name, values in words.items()}


def check_known(names: Collection[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            advice = f"did you mean {close[0]}?" if close else "see --help"
            raise InputError(f"no option or chosen method has a setting called {name}; {advice}")


def convert(name: str, value: Any, kind: Any) -> Any:
    """`value` as a `kind`: a number, bool, text or Literal, or a tuple, list or optional of one.

    Text for any other kind is read as a Python literal, if it is one.
    """
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType) and len(others := set(parts) - {NoneType}) == 1:
        return None if str(value).lower() == "none" else convert(name, value, others.pop())
    if origin is Literal:
        choices = {str(choice): choice for choice in parts}
        if str(value) not in choices:
            raise InputError(f"{name} is one of {', '.join(choices)}, not {value!r}")
        return choices[str(value)]
    if origin is tuple or origin is list:
        items = value.split() if isinstance(value, str) else value
        return origin(convert(name, item, parts[0]) for item in items)
    if kind not in (bool, int, float):
        return _literal(value) if isinstance(value, str) and kind is not str else value
    try:
        number = _TRUTH[str(value).lower()] if kind is bool else kind(str(value))
        if math.isfinite(number):
            return number
    except (KeyError, ValueError):
        pass
    wanted = {bool: "true or false", int: "a whole number", float: "a number"}[kind]
    raise InputError(f"{name} must be {wanted}, not {value!r}")


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return {"true": True, "false": False}.get(text.lower(), text)
