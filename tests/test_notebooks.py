"""The notebooks run from top to bottom, and install the library only from where the reader says."""

import shlex
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import nbformat
import pytest
from IPython.core.inputtransformer2 import TransformerManager
from nbclient import NotebookClient
from traitlets.config import Config

FOLDER = Path(__file__).parents[1] / "notebooks"
NAMES = sorted(path.name for path in FOLDER.glob("*.ipynb"))


def read(name):
    return nbformat.read(FOLDER / name, as_version=4)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


@pytest.mark.parametrize("name", NAMES)
def test_runs_and_draws_without_warnings(name, tmp_path, monkeypatch):
    for variable in ("TMPDIR", "IPYTHONDIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(variable, str(tmp_path))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = read(name)
    strict = "get_ipython().system_raise_on_error = True"  # or a failed !command goes unnoticed
    notebook.cells.insert(0, nbformat.v4.new_code_cell(strict))

    # A socket's path must be shorter than pytest's folders can be.
    with TemporaryDirectory() as sockets:
        config = Config(KernelManager={"transport": "ipc", "ip": f"{sockets}/kernel"})
        NotebookClient(notebook, config=config, timeout=600).execute(cwd=str(tmp_path))

    outputs = [output for cell in code_cells(notebook) for output in cell.outputs]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not [output.text for output in outputs if "Warning" in output.get("text", "")]


@pytest.mark.parametrize("name", NAMES)
def test_is_stored_without_outputs(name):
    notebook = read(name)
    nbformat.validate(notebook)
    assert not any(cell.outputs or cell.execution_count for cell in code_cells(notebook))


def test_all_share_one_setup_cell():
    assert len({code_cells(read(name))[0].source for name in NAMES}) == 1


def pip_arguments(source):
    """Run the setup cell with `SOURCE` filled in, and return what it would hand to pip."""
    cell = code_cells(read(NAMES[0]))[0].source.replace('SOURCE = ""', f"SOURCE = {source!r}")
    arguments = []
    shell = SimpleNamespace(
        run_line_magic=lambda _, line: arguments.extend(shlex.split(line.format(**namespace)))
    )
    namespace = {"get_ipython": lambda: shell}
    exec(TransformerManager().transform_cell(cell), namespace)
    return arguments


@pytest.fixture
def not_installed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for module in ("oko_jax", "oko_jax.errors"):
        monkeypatch.setitem(sys.modules, module, None)


def test_setup_installs_nothing_if_the_library_is_there():
    assert pip_arguments("git+file:///clone") == []


def test_setup_asks_for_a_source(not_installed):
    with pytest.raises(RuntimeError, match="Set SOURCE"):
        pip_arguments("")


def test_setup_passes_a_git_url_on(not_installed):
    assert pip_arguments("git+file:///clone")[-1] == "git+file:///clone"


def test_setup_never_gives_pip_a_bare_name(not_installed, tmp_path):
    with pytest.raises(FileNotFoundError, match="oko_jax"):
        pip_arguments("oko_jax")
    (tmp_path / "oko_jax").mkdir()
    assert pip_arguments("oko_jax")[-1] == str(tmp_path / "oko_jax")
