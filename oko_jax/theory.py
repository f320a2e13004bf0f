"""The OKO paper's toy problems, solved exactly: what the loss does when data is no limit."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from oko_jax import losses


class Landscape(NamedTuple):
    """A risk over one right and one wrong logit of an example, the other logits being zero."""

    right: np.ndarray  # [G] grid
    wrong: np.ndarray  # [G]
    risk: np.ndarray  # [G wrong, G right]
    paths: np.ndarray  # [starts, steps, 2] of gradient descent


def table_risk(table: jax.Array, k: int = 1, soft: bool = False) -> jax.Array:
    """The mean loss over all sets when every example of class y has the logits `table[y]`."""
    classes = range(len(table))
    sets = np.array(
        [
            (pair, pair, *odd)
            for pair in classes
            for odd in itertools.combinations(set(classes) - {pair}, k)
        ]
    )
    return _set_loss(table[sets], sets, soft).mean()


def rare_input_optimum(rarity: float, soft: bool = False) -> tuple[np.ndarray, float]:
    """Theorem 1: P(first class | x) for x = 0, 1, 2 at the least risk, and that risk.

    Both classes emit x = 0, except that with probability `rarity` the first emits 1 and the
    second 2. Cross-entropy would give 1/2, 1 and 0, however rare those inputs are.
    """
    with jax.enable_x64(True):
        margins, risk = _solve_rare_input(rarity, soft)
        return np.asarray(jax.nn.sigmoid(margins)), float(risk)


def landscapes() -> dict[str, Landscape]:
    """Cross-entropy against hard OKO, with three classes."""
    return {
        "cross-entropy": _landscape(lambda table: losses.cross_entropy(table, np.arange(3)).mean()),
        "OKO": _landscape(table_risk),
    }


def _set_loss(logits: jax.Array, labels: np.ndarray, soft: bool) -> jax.Array:
    return losses.oko_soft(logits, labels) if soft else losses.oko_hard(logits, labels[:, 0])


@jax.jit(static_argnums=1)
def _solve_rare_input(rarity: float, soft: bool) -> tuple[jax.Array, jax.Array]:
    cases = np.array(list(itertools.product((0, 1), repeat=4)))
    labels, rare = cases[:, :1] ^ np.array([0, 0, 1]), cases[:, 1:]
    chances = jnp.where(rare, rarity, 1 - rarity).prod(axis=1) / 2

    def risk(margins: jax.Array) -> jax.Array:
        table = jnp.stack([margins, jnp.zeros(3)], axis=1)
        return chances @ _set_loss(table[rare * (labels + 1)], labels, soft)

    def newton(_: int, margins: jax.Array) -> jax.Array:
        return margins - jnp.linalg.solve(jax.hessian(risk)(margins), jax.grad(risk)(margins))

    margins = jax.lax.fori_loop(0, 20, newton, jnp.zeros(3))
    return margins, risk(margins)


def _landscape(risk_of_table: Callable[[jax.Array], jax.Array]) -> Landscape:
    right, wrong = np.linspace(-2, 6, 41), np.linspace(-5, 3, 41)
    starts = jnp.array([[-1.5, 2.5], [-1.5, -3.0], [2.0, 2.5], [3.5, -3.5], [5.0, 1.0]])

    def risk(point: jax.Array) -> jax.Array:
        return risk_of_table(jnp.zeros((3, 3)).at[0, :2].set(point))

    def descend(points: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        return points - jax.vmap(jax.grad(risk))(points), points

    @jax.jit
    def survey() -> tuple[jax.Array, jax.Array]:
        grid = jnp.stack(np.meshgrid(right, wrong), axis=-1)
        return jax.vmap(jax.vmap(risk))(grid), jax.lax.scan(descend, starts, length=200)[1]

    heights, paths = jax.device_get(survey())
    return Landscape(right, wrong, heights, paths.swapaxes(0, 1))
