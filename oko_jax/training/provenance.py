"""What a result depends on: the code that trained it, and the versions around it."""

import ast
import functools
import hashlib
import inspect
import json
import platform
import re
import sys
import sysconfig
from collections.abc import Callable, Iterator
from importlib import metadata
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from oko_jax.errors import InputError

_PACKAGES = ("oko_jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "scipy")
# The parts of this library that decide what a run learns, besides its config and its data.
_TRAINING_CODE = (
    "losses.py",
    "sampling.py",
    "data/augment.py",
    "data/rand_augment.py",
    "data/table_encoder.py",
    "data/views.py",
    "models/*.py",
    "open_set/*.py",
    "training/baselines.py",
    "training/devices.py",
    "training/loop.py",
    "training/odd_k_out.py",
    "training/method.py",
    "training/model.py",
    "training/rounds.py",
    "training/start.py",
    "training/step.py",
    "training/trainer.py",
)


def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {p: metadata.version(p) for p in _PACKAGES}


def digest(value: Any) -> str:
    """A short hash of a value, the same in every process."""

    def without_address(other: Any) -> str:
        return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(other))

    text = json.dumps(value, sort_keys=True, default=without_address)
    return hashlib.sha256(text.encode()).hexdigest()[:12]


@functools.cache
def code_fingerprint(factory: Callable[..., Any], named_in: str = "") -> str:
    """A hash of the training code, the method's module, and the user's modules that it imports.

    `named_in` is the module that the user took the method from, which may only wrap or configure
    a function defined elsewhere. Comments, docstrings and layout do not count.
    """
    library = Path(__file__).parents[1]
    files = {path for pattern in _TRAINING_CODE for path in library.glob(pattern)}
    function = inspect.unwrap(factory)
    while isinstance(function, functools.partial):
        function = function.func
    name = getattr(function, "__qualname__", type(function).__qualname__)
    for module in filter(None, (named_in, function.__module__)):
        if not module.startswith("oko_jax."):
            if not (file := getattr(sys.modules[module], "__file__", None)):
                raise InputError(f"put the method {name} in a file, so it can be recorded")
            files.add(Path(file))
            _add_imports(module, Path(file), files)
    return digest([name, *sorted(_bare_source(path) for path in files)])


def _add_imports(module: str, file: Path, files: set[Path]) -> None:
    installed = [sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib")]
    for imported in _imported_names(module, file):
        for name, path in _locate(imported):
            same_package = name.split(".")[0] == module.split(".")[0]
            foreign = name.split(".")[0] == "oko_jax" or any(map(path.is_relative_to, installed))
            if path not in files and (same_package or not foreign):
                files.add(path)
                _add_imports(name, path, files)


def _imported_names(module: str, file: Path) -> Iterator[str]:
    package = module.split(".") if file.stem == "__init__" else module.split(".")[:-1]
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            for alias in node.names:
                yield ".".join(filter(None, [*base, node.module, alias.name]))


def _locate(dotted: str) -> Iterator[tuple[str, Path]]:
    """The source file of each module along a dotted name, without importing any."""
    parts, folders = dotted.split("."), sys.path
    for depth, part in enumerate(parts, start=1):
        name = ".".join(parts[:depth])
        loaded = getattr(sys.modules.get(name), "__spec__", None)
        if not (spec := loaded or PathFinder.find_spec(part, folders)):
            return
        if spec.origin and spec.origin.endswith(".py"):
            yield name, Path(spec.origin)
        folders = list(spec.submodule_search_locations or [])


def _bare_source(file: Path) -> str:
    tree = ast.parse(file.read_bytes())
    for node in ast.walk(tree):
        documented = ast.Module | ast.ClassDef | ast.FunctionDef
        if isinstance(node, documented) and ast.get_docstring(node) is not None:
            del node.body[0]
    # Python versions choose different quotes for nested f-strings.
    return ast.unparse(tree).replace('"', "'")
