"""Data parallelism: `jit` on one device, and `pmap` on several.

Every device holds the weights and the whole batch. Only the encoder's rows are shared out; their
features are gathered again, so a loss sees the same arrays on any number of devices.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

_AXIS = "devices"


def axis_name() -> str | None:
    return _AXIS if jax.device_count() > 1 else None


def compile_step(step: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function whose arguments and results are alike on every device.

    Its first argument is donated.
    """
    if axis_name() is None:
        return jax.jit(step, donate_argnums=0)
    mapped = jax.pmap(
        lambda state, rest, _: step(state, *rest),
        _AXIS,
        in_axes=(None, None, 0),
        out_axes=None,
        donate_argnums=0,
    )
    # `pmap` counts the devices on a mapped argument.
    marker = np.zeros(jax.local_device_count(), np.int8)
    return lambda state, *rest: mapped(state, rest, marker)


def place(tree: Any) -> Any:
    """Copy arrays to every device of this host."""
    if jax.local_device_count() == 1:
        return jax.device_put(tree)
    mesh = Mesh(np.array(jax.local_devices()), (_AXIS,))
    return jax.device_put(tree, NamedSharding(mesh, PartitionSpec()))


def on_one_device(tree: Any) -> Any:
    """Arrays that are alike on every device, for a program that runs on just one."""
    return tree if axis_name() is None else jax.device_get(tree)


def share_out(function: Callable[..., Any], *arrays: jax.Array) -> Any:
    """Inside a step: apply `function` to this device's share of the rows, and gather the results.

    Rows that do not divide evenly are topped up with the first ones, whose results are dropped.
    """
    if axis_name() is None:
        return function(*arrays)
    count = len(arrays[0])
    share = -(-count // jax.device_count())
    rows = (jax.lax.axis_index(_AXIS) * share + jnp.arange(share)) % count
    result = function(*(array[rows] for array in arrays))
    return jax.tree.map(lambda part: jax.lax.all_gather(part, _AXIS, tiled=True)[:count], result)


def average(tree: Any) -> Any:
    """Inside a step: the mean over devices."""
    return tree if axis_name() is None else jax.lax.pmean(tree, _AXIS)


def own_key(key: jax.Array) -> jax.Array:
    """Inside a step: a key that differs between devices."""
    return key if axis_name() is None else jax.random.fold_in(key, jax.lax.axis_index(_AXIS))


def memory_bytes() -> int:
    """What one device may use. A CPU reports nothing, and is given a modest share."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 4 << 30)


def has_room_for(num_bytes: int) -> bool:
    """Whether data can stay on the device and leave most of its memory to training."""
    return num_bytes <= memory_bytes() // 4
