"""Methods by name: the built-in ones, a user's own, and their settings."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from oko_jax.errors import InputError
from oko_jax.training import baselines, odd_k_out
from oko_jax.training.config import Config
from oko_jax.training.method import Method, Task
from oko_jax.training.provenance import code_fingerprint
from oko_jax.training.settings import check_known, convert

Methods = Mapping[str, Callable[..., Method]]
METHODS: Methods = {
    "oko": odd_k_out.oko,
    "oko-pooled": odd_k_out.oko_pooled,
    "vanilla": baselines.vanilla,
    "smoothing": baselines.smoothing,
    "weighted": baselines.weighted,
    "focal": baselines.focal,
    "balanced": baselines.balanced,
    "balanced-smoothing": baselines.balanced_smoothing,
    "balanced-ts": baselines.balanced_ts,
    "mixup": baselines.mixup,
}


@dataclass(frozen=True)
class MethodChoice:
    """A method with all its settings decided."""

    factory: Callable[..., Method]
    settings: dict[str, Any]  # the factory's keyword arguments, defaults included
    config_changes: dict[str, Any]
    module: str = ""  # the user's, from which the factory was taken

    @property
    def code(self) -> str:
        """A hash of the code that trains this method."""
        return code_fingerprint(self.factory, self.module)

    def __call__(self, task: Task) -> Method:
        method = self.factory(task, **self.settings)
        if not isinstance(method, Method):
            raise InputError(f"a method must return an oko_jax.training.Method, not {method!r}")
        return method

    def build(self, config: Config, num_classes: int) -> Method:
        return self(Task.of(config, num_classes))

    def __hash__(self) -> int:
        return hash((self.factory, repr(self.settings)))


def choose_method(
    spec: str, overrides: Mapping[str, Any] | None = None, methods: Methods = METHODS
) -> MethodChoice:
    """Read `name` or `module:function`, optionally followed by `@setting=value,...`.

    A setting is the method's own if it has one of that name, and otherwise the config's.
    `overrides` are shared by several methods: they yield to the spec's, and those that this
    method has no use for are passed over.
    """
    name, _, listed = spec.partition("@")
    factory = _find(name, methods)
    pairs = (item.partition("=") for item in listed.split(",") if item)
    own = {key.replace("-", "_"): value for key, _, value in pairs}
    parameters, config_names = method_parameters(factory), Config().settings()
    check_known(own, [*parameters, *config_names])
    given = {**(overrides or {}), **own}

    settings = {}
    for key, parameter in parameters.items():
        value = given.pop(key, parameter.default)
        if value is parameter.empty:
            raise InputError(f"{name} needs a value for {key}: add @{key}=VALUE to its name")
        settings[key] = None if value is None else convert(key, value, _kind(parameter))
    changes = {key: value for key, value in given.items() if key in config_names}
    return MethodChoice(factory, settings, changes, name.rpartition(":")[0])


def saved_method(
    spec: str, settings: Mapping[str, Any], own: str | None, origin: object, methods: Methods
) -> MethodChoice:
    """The method of a saved model. Files never choose code to run: the user names their `own`."""
    name = spec.partition("@")[0]
    if own is None and name not in methods:
        raise InputError(f"{origin} needs the method {name}; name it as `method` to allow that")
    return choose_method(own or name, settings, methods)


def method_parameters(factory: Callable[..., Method]) -> dict[str, inspect.Parameter]:
    """A factory's settings: its named parameters after the task."""
    try:
        signature = inspect.signature(factory, eval_str=True)
    except NameError:  # a type that is imported for type checkers only
        signature = inspect.signature(factory)
    _, *rest = signature.parameters.values()
    return {p.name: p for p in rest if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)}


def _kind(parameter: inspect.Parameter) -> Any:
    """A setting's annotated type, or else its default's, or else `Any`."""
    annotation, default = parameter.annotation, parameter.default
    if annotation is not parameter.empty and not isinstance(annotation, str):
        return annotation
    if isinstance(default, tuple):
        return tuple[Any, ...]
    # A weight that is off by default is often written as 0, so an int's type says too little.
    return type(default) if isinstance(default, bool | float | str) else Any


def _find(name: str, methods: Methods) -> Callable[..., Method]:
    if name in methods:
        return methods[name]
    module, _, function = name.partition(":")
    if not (module and function):
        raise InputError(
            f"no method is called {name!r}; choose from {', '.join(methods)}, "
            "or name your own as module:function"
        )
    if module.endswith(".py") or module.startswith(".") or "/" in module:
        raise InputError(
            f"cannot load the method {name}: name a module, not a file, "
            "as in mine:method for mine.py in the working folder"
        )
    try:
        factory = getattr(import_module(module), function)
    except (ImportError, AttributeError) as error:
        raise InputError(f"cannot load the method {name}: {error}") from error
    if not (callable(factory) and inspect.signature(factory).parameters):
        raise InputError(f"{name} must be a function that takes the task and returns a Method")
    return factory
