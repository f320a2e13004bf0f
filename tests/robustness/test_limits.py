import gzip
import json
import os
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from oko_jax import data, limits
from oko_jax.errors import InputError, plain_errors

CAP, WIDTH = 1_200_000_000, 2000
# One core, so that the threads, whose stacks count, are as many on every machine.
CAPPED = f"""
import contextlib, io, json, os, resource, sys
os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
resource.setrlimit(resource.RLIMIT_DATA, ({CAP}, {CAP}))
from oko_jax.cli import main, train
from oko_jax.report.page import Page
train.model_page = lambda *_: Page("blank")
outcomes = {{}}
for line in sys.argv[1:]:
    with contextlib.redirect_stderr(io.StringIO()) as said, contextlib.suppress(SystemExit):
        main(line.split())
    outcomes[line] = said.getvalue()
print(json.dumps(outcomes))
"""
LINEAR = "--model linear --folds 2 --set steps=2"
WITHIN = [
    "calibrate some.npy --labels some-labels.npy --kind logits --method ts --out calibrator.npz",
    f"train large.npz --out model {LINEAR}",
    "predict model huge.npy --out streamed.csv",
]
PAST = {
    "train huge.npz --out m": "loading huge.npz would take 20.0 GB",
    "train huge.csv --out m": "rows of 3 columns, would take",
    "train idx --out m": "train-images-idx3-ubyte would take 15.7 GB",
    "train large.npz --out m --unlabelled huge.npy": "160,000 inputs of huge.npy would take 2.6 GB",
    "audit huge.csv": "reading huge.csv",
    "audit huge.npz": "loading huge.npz",
    "calibrate many.npy --labels many-labels.npy --kind logits --out c": "rows of 1,000 classes",
}
EXHAUSTING = f"train large.npz --out m {LINEAR} batch_size=200000 --method vanilla"


def zeros(path, *shape):
    """A sparse file, which takes neither time nor disk."""
    return np.lib.format.open_memmap(path, "w+", np.float32, shape)


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    """The folder, and what each command said on standard error."""
    if sys.platform != "linux":
        pytest.skip("only Linux enforces the cap")
    folder, rng = tmp_path_factory.mktemp("capped"), np.random.default_rng(0)
    rows = 5000
    np.savez(folder / "large.npz", x=rng.random((rows, WIDTH), "f4"), y=np.arange(rows) % 2)
    assert zeros(folder / "huge.npy", 160_000, WIDTH).nbytes > CAP
    np.save(folder / "some.npy", rng.random((200_000, 10), "f4"))
    np.save(folder / "some-labels.npy", np.arange(200_000) % 10)
    zeros(folder / "many.npy", 40_000, 1000)
    np.save(folder / "many-labels.npy", np.arange(40_000) % 1000)
    # These three only claim their size, so reading on would give another error.
    with zipfile.ZipFile(folder / "huge.npz", "w") as archive:
        archive.writestr("x.npy", b"")
        archive.getinfo("x.npy").file_size = 10**10
    (folder / "huge.csv").write_text("prob_a,prob_b,label\n" + "0.5,0.5,a\n" * 200_000)
    os.truncate(folder / "huge.csv", 200_000_000)
    (folder / "idx").mkdir()
    for name in ("train-images-idx3-ubyte", "train-labels-idx1-ubyte"):
        (folder / "idx" / name).write_bytes(np.array([0x803, 10**7, 28, 28], ">u4").tobytes())

    command = [sys.executable, "-c", CAPPED, *PAST, *WITHIN, EXHAUSTING]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder, json.loads(done.stdout.splitlines()[-1])


def test_large_input_within_the_limits_works_or_streams(capped):
    folder, said = capped
    assert not [said[line] for line in WITHIN if "error" in said[line]]
    assert len(pd.read_csv(folder / "streamed.csv")) == 160_000
    assert (folder / "calibrator.npz").exists()


@pytest.mark.parametrize("line", PAST)
def test_input_past_a_limit_is_refused_before_it_is_read(capped, line):
    said = capped[1][line]
    assert PAST[line] in said and "this process may use 1.2 GB" in said


def test_running_out_of_memory_in_training_is_a_plain_error(capped):
    assert capped[1][EXHAUSTING].strip().startswith("error: out of memory")


def test_so_is_running_out_in_numpy_but_other_faults_are_not_hidden(capsys):
    with pytest.raises(SystemExit), plain_errors():
        np.empty(1 << 62, np.uint8)
    assert capsys.readouterr().err.strip().startswith("error: out of memory")
    with pytest.raises(RuntimeError, match="a bug"), plain_errors():
        raise RuntimeError("a bug")


def test_a_pool_of_images_is_counted_before_any_is_decoded(tmp_path, monkeypatch):
    for number in range(3):
        Image.new("L", (2, 2)).save(tmp_path / f"{number}.png")
    form = data.InputForm((100, 100, 1))
    monkeypatch.setattr(limits, "memory", lambda: 60_000)
    assert data.load_inputs(tmp_path, form).inputs.shape == (3, 100, 100, 1)
    (tmp_path / "3.png").write_text("not an image")
    with pytest.raises(InputError, match=r"the 4 inputs .* smaller image size"):
        data.load_inputs(tmp_path, form)


@pytest.mark.parametrize(
    ("command", "memory", "message"),
    [
        ("oko train ../wide.npz --out m --model linear", 300_000, "training on this data"),
        ("oko train ../classes.npz --out m --model linear", 100_000, "100 rows of 20 classes"),
        ("study oko --dataset ../wide.npz --train-sizes 10", 300_000, "training on this data"),
    ],
)
def test_data_that_loads_may_be_too_much_to_train_on(
    bench, monkeypatch, capsys, command, memory, message
):
    rng, folder = np.random.default_rng(0), bench.folder("limited")
    np.savez(bench.root / "wide.npz", x=rng.random((100, 250), "f4"), y=np.arange(100) % 2)
    np.savez(bench.root / "classes.npz", x=rng.random((100, 2)), y=np.arange(100) % 20)
    monkeypatch.setattr(limits, "memory", lambda: memory)
    assert bench.run(command, folder) == 2
    assert message in capsys.readouterr().err and not any(folder.iterdir())


def test_a_compressed_table_counts_at_its_full_size(tmp_path, monkeypatch):
    numbers = np.random.default_rng(0).integers(10**6, 10**7, 400_000).tolist()
    text = "".join(f"{number},a\n" for number in numbers)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(text.encode(), 1))
    monkeypatch.setattr(limits, "memory", lambda: 20_000_000)
    with pytest.raises(InputError, match=r"about (3[0-9]|4[0-2])0,000 rows"):
        limits.check_csv(tmp_path / "a.csv.gz", 2)


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job/step", {"job/memory.max": "5000", "job/step/memory.max": "max"}),
        ("3:cpu:/\n4:memory:/not/mounted/here", {"memory/memory.limit_in_bytes": "5000"}),
    ],
)
def test_the_limit_of_a_container_or_batch_job_is_found(tmp_path, membership, files):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert list(limits._cgroup_caps(tmp_path)) == [5000]
