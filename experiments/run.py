"""Run a study: `python -m experiments.run [STUDY] [OPTIONS]`.

A study is a module of `experiments.studies` whose `main(args)` parses its own options.
"""

import sys
from importlib import import_module

from oko_jax.errors import InputError, plain_errors

STUDIES = ("oko", "open-set", "cord", "utility")


def main(args: list[str]) -> None:
    named = bool(args) and not args[0].startswith("-")
    study, options = (args[0], args[1:]) if named else (STUDIES[0], args)
    with plain_errors():
        if study not in STUDIES:
            raise InputError(f"no study is called {study!r}; choose from {', '.join(STUDIES)}")
        import_module(f"experiments.studies.{study.replace('-', '_')}").main(options)


if __name__ == "__main__":
    main(sys.argv[1:])
