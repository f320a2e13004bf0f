"""How good and how fast `oko train` is: `python -m experiments.benchmarks.classifier --help`."""

import warnings

import tyro

from experiments.benchmarks.classifier.honesty import honesty
from experiments.benchmarks.classifier.images import backbones, few_photographs, imbalanced
from experiments.benchmarks.classifier.scaling import scaling
from experiments.benchmarks.classifier.tables import tables
from oko_jax.errors import plain_errors
from oko_jax.training import backend

if __name__ == "__main__":
    parts = (imbalanced, few_photographs, backbones, tables, honesty, scaling)
    with plain_errors():
        warnings.simplefilter("ignore")  # about the peers' defaults, and the rarest classes
        print(f"backend: {backend.start()}\n")
        tyro.extras.subcommand_cli_from_dict({p.__name__.replace("_", "-"): p for p in parts})
