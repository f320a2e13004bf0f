import os
import tempfile
from pathlib import Path

import pytest

# The tests run on the CPU, and keep their compiled programs out of the user's cache.
os.environ.setdefault("JAX_PLATFORMS", "cpu")
_COMPILED = tempfile.TemporaryDirectory(prefix="oko-compiled-")
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", _COMPILED.name)
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets that sits beside the checkout, if there is one."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not beside this checkout")
    return folder
