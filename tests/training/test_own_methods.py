"""A researcher's own method: how it is found, configured and recognised again."""

import importlib
import shutil
import sys
from pathlib import Path

import pytest

from oko_jax.errors import InputError
from oko_jax.training import Task, choose_method, provenance

WRAPPERS = {
    "decorated": """
import functools
from oko_jax.training import METHODS
@functools.wraps(METHODS["vanilla"])
def method(task):
    return METHODS["smoothing"](task, smoothing=SHARE)
""",
    "built elsewhere": "from own_helper import build\nmethod = build(SHARE)",
    "an object": "from own_helper import Smoothed\nmethod = Smoothed(SHARE)",
}
HELPER = """
from oko_jax.training import METHODS
def build(share):
    return lambda task: METHODS["smoothing"](task, smoothing=share)
class Smoothed:
    def __init__(self, share):
        self.share = share
    def __call__(self, task):
        return build(self.share)(task)
"""


@pytest.fixture
def choose(tmp_path, monkeypatch):
    """Chooses `method` from a module with this source, as a new process would."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "own_helper.py").write_text(HELPER)

    def forget():
        provenance.code_fingerprint.cache_clear()
        importlib.invalidate_caches()
        for name in ("own", "own_helper"):
            sys.modules.pop(name, None)

    def choose(source, **overrides):
        (tmp_path / "own.py").write_text(source)
        forget()
        return choose_method("own:method", overrides)

    yield choose
    forget()


@pytest.mark.parametrize("style", WRAPPERS)
def test_a_change_in_the_module_that_only_wraps_a_method_counts(choose, style):
    codes = [choose(WRAPPERS[style].replace("SHARE", s)).code for s in ("0.1", "0.2", "0.1")]
    assert codes[0] == codes[2] != codes[1]
    assert callable(choose(WRAPPERS[style].replace("SHARE", "0.1"))(Task(3, 12)).loss)


@pytest.mark.parametrize(
    "file", ["training/model.py", "training/devices.py", "data/table_encoder.py"]
)
def test_a_change_in_how_networks_are_built_or_fed_counts(tmp_path, monkeypatch, file):
    library = shutil.copytree(Path(provenance.__file__).parents[1], tmp_path / "library")
    monkeypatch.setattr(provenance, "__file__", str(library / "training" / "provenance.py"))
    fingerprint, factory = provenance.code_fingerprint.__wrapped__, choose_method("oko").factory
    before = fingerprint(factory)
    (library / file).write_text("changed = True")
    assert fingerprint(factory) != before


def test_a_function_as_a_setting_is_recognised_in_the_next_process(choose):
    first, second = (choose("def method(task, size=lambda z: z): ...") for _ in range(2))
    assert provenance.digest(first.settings) == provenance.digest(second.settings)


@pytest.mark.parametrize(
    ("parameter", "text", "value"),
    [
        ("x: float | None = None", "0.5", 0.5),
        ("x: Optional[int] = 3", "none", None),
        ("x: float = None", "2", 2.0),
        ("x=None", "0.5", 0.5),
        ("x=None", "false", False),
        ("x=0", "0.5", 0.5),
        ("x=0", "2", 2),
        ("x='a'", "1", "1"),
        ("x=(1, 2)", "3 4", (3, 4)),
        ("x: list[float] = ()", "3 4", [3.0, 4.0]),
        ("x: Literal[1, 2] = 1", "2", 2),
        ("x: 'NotImportedHere' = 0.1", "2", 2.0),
    ],
)
def test_settings_arrive_as_values_not_text(choose, parameter, text, value):
    source = f"from typing import *\ndef method(task, {parameter}): ..."
    assert repr(choose(source, x=text).settings) == repr({"x": value})
    assert list(choose(source).settings) == ["x"]


@pytest.mark.parametrize("source", ["method = 3", "def method(): ..."])
def test_what_is_not_a_method_is_named(choose, source):
    with pytest.raises(InputError, match="own:method must be a function that takes the task"):
        choose(source)


@pytest.mark.parametrize("spec", ["./own.py:method", "own.py:method", "lab/own:method"])
def test_a_file_in_place_of_a_module_is_explained(spec):
    with pytest.raises(InputError, match="a module, not a file"):
        choose_method(spec)
