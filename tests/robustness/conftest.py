import json
import shutil
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from oko_jax import storage
from oko_jax.report.page import Page

LINEAR = "--model linear --folds 2 --set steps=20"
STUDY = "--model linear --steps 60 --checkpoint-seconds 0 --out out --seeds 0"
COMMANDS = {
    "train": f"oko train ../rows.csv --out out {LINEAR}",
    "overwrite": f"oko train ../rows.csv --out out --overwrite --seed 1 {LINEAR}",
    "unlabelled": f"oko train ../rows.csv --out out --unlabelled ../pool.csv {LINEAR}",
    "predict": "oko predict ../trained/out ../pool.csv --out out/new.csv",
    "calibrate": "oko calibrate ../scores.csv --out out/calibrator.npz --method ts",
    "apply": "oko apply ../calibrated/out/calibrator.npz ../scores.csv --out out/new.npz",
    "oko-study": f"study oko {STUDY} 1 --methods vanilla --train-sizes 50",
    "open-set-study": f"study open-set {STUDY} --methods supervised",
}
PAGES = (
    "oko_jax.cli.train.model_page",
    "experiments.studies.oko.page.build",
    "experiments.studies.open_set.page.build",
)


class Bench:
    """Tiny inputs, and commands that run on them from any folder beside them."""

    def __init__(self, root):
        self.root, self.commands, self.pages = root, COMMANDS, PAGES
        rng = np.random.default_rng(0)
        labels = np.arange(150) % 2
        table = pd.DataFrame(rng.normal(labels[:, None], size=(150, 2)), columns=["x", "y"])
        table.assign(label=labels)[:50].to_csv(root / "rows.csv", index=False)
        table[50:].to_csv(root / "pool.csv", index=False)
        scores = table.set_axis(["logit_0", "logit_1"], axis=1) * [-1, 2]
        scores.assign(label=labels).to_csv(root / "scores.csv", index=False)
        self.run(f"{COMMANDS['train']} --test ../rows.csv", self.folder("trained"))
        self.run(COMMANDS["calibrate"], self.folder("calibrated"))

    def folder(self, name, like=None):
        shutil.rmtree(folder := self.root / name, ignore_errors=True)
        if like:
            return shutil.copytree(like, folder)
        folder.mkdir()
        return folder

    def start(self, command, name):
        """A folder as the command finds it."""
        return self.folder(name, self.root / "trained" if command == "overwrite" else None)

    def run(self, line, folder):
        """The exit status. Report pages are left blank, since drawing takes most of the time."""
        program, *args = line.split()
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(folder)
            for page in PAGES:
                patch.setattr(page, lambda *_: Page("blank"))
            try:
                import_module("oko_jax.cli" if program == "oko" else "experiments.run").main(args)
            except SystemExit as stop:
                return stop.code
        return 0

    @staticmethod
    def contents(folder):
        """Everything under `folder`, but for timings. Files that are not hidden must be whole."""
        found = {}
        for path in folder.rglob("*"):
            name = path.relative_to(folder)
            if any(part.startswith(".") or part == "checkpoint" for part in name.parts):
                found[name] = "litter"
            elif path.is_file():
                found[name] = _read(path)
        return found


def _read(path: Path):
    if path.suffix == ".npz":
        return {name: array.tobytes() for name, array in storage.read_npz(path).items()}
    if path.name == "run.json":
        return json.loads(path.read_bytes()) | {"train_seconds": None}
    if path.name == "results.csv":
        return pd.read_csv(path).drop(columns="train_seconds").to_csv()
    return path.read_bytes()


@pytest.fixture(scope="package")
def bench(tmp_path_factory):
    return Bench(tmp_path_factory.mktemp("robustness"))
