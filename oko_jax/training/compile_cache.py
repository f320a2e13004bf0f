"""Keeping compiled programs between commands."""

import re
import warnings
from contextlib import suppress
from typing import Any

import jax
import platformdirs

_FAULT = re.compile(r"Error (?:reading|writing) persistent compilation cache entry for '(.+?)'")


def start_cache() -> None:
    """Use a folder in the user's cache, unless they chose one themselves."""
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    folder, show = platformdirs.user_cache_path("oko_jax") / "compiled", warnings.showwarning
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.02)

    # A kill or a full disk leaves an entry cut short. JAX never replaces one: in every later
    # command it would warn, and compile again.
    def mend(message: Warning | str, *details: Any, **named: Any) -> None:
        if not (fault := _FAULT.match(str(message))):
            show(message, *details, **named)
            return
        with suppress(OSError):
            for entry in folder.glob(f"{fault[1]}-*"):
                entry.unlink(missing_ok=True)

    warnings.showwarning = mend
