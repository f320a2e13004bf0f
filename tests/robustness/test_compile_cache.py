import os
import subprocess
import sys

import pytest

TWICE = """
import jax, pathlib
from oko_jax.training.compile_cache import start_cache

start_cache()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
double = jax.jit(lambda x: 2 * x)
double(1.0)
(entry,) = pathlib.Path().rglob("*-cache")
entry.write_bytes(entry.read_bytes()[:20])
jax.clear_caches()
assert double(1.0) == 2 and entry.stat().st_size > 20
"""


@pytest.mark.skipif(sys.platform != "linux", reason="moves the cache with XDG_CACHE_HOME")
def test_a_compiled_program_that_was_cut_short_is_replaced_in_silence(tmp_path):
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    del environment["JAX_COMPILATION_CACHE_DIR"]
    command = [sys.executable, "-c", TWICE]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and "cache" not in done.stderr, done.stderr
