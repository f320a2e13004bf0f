"""Starting JAX for a command: hosts, the compilation cache, and a check on the hardware."""

import ctypes
import gc
import platform
from dataclasses import dataclass

import jax
from jax.experimental import multihost_utils

from oko_jax.errors import InputError
from oko_jax.hardware import find_accelerator
from oko_jax.training.compile_cache import start_cache

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


@dataclass(frozen=True)
class Hosts:
    """Training on several hosts. Run the same command on each, with a folder that all can see."""

    distributed: bool = False
    """Join the other hosts. On TPU pods and under Slurm or Open MPI nothing more is needed."""
    coordinator: str | None = None
    """Elsewhere: the first host's ADDRESS:PORT."""
    num_processes: int | None = None
    """Elsewhere: the number of hosts."""
    process_id: int | None = None
    """Elsewhere: this host's number, from 0."""


def start(hosts: Hosts | None = None) -> str:
    """Set this process up for training, and describe its backend."""
    keep_freed_memory()
    start_cache()
    gc.freeze()  # or Python spends half a second searching the imported modules for garbage
    if hosts and hosts != Hosts():
        try:
            jax.distributed.initialize(hosts.coordinator, hosts.num_processes, hosts.process_id)
        except ValueError as error:
            raise InputError(
                f"cannot join the other hosts ({error}); "
                "give --coordinator, --num-processes and --process-id"
            ) from error
    try:
        on_cpu = jax.default_backend() == "cpu"
    except RuntimeError as error:  # a TPU in use by another process, or a broken CUDA install
        raise InputError(
            f"JAX cannot start: {error} To stay on the CPU, set JAX_PLATFORMS=cpu."
        ) from error
    wants_cpu = jax.config.values["jax_platforms"] == "cpu"
    if on_cpu and not wants_cpu and (extra := find_accelerator()):
        raise InputError(
            f"this machine has a {'GPU' if extra == 'cuda' else 'TPU'}, but JAX is using the CPU. "
            f'In the checkout, run: pip install ".[{extra}]". '
            "To stay on the CPU, set JAX_PLATFORMS=cpu."
        )
    return describe()


def describe() -> str:
    count, hosts = jax.device_count(), jax.process_count()
    kind, backend = jax.devices()[0].device_kind, jax.default_backend()
    devices = f"{count} device{'s' * (count > 1)}" if kind == backend else f"{count} x {kind}"
    return f"{backend}, {devices}" + (f" on {hosts} hosts" if hosts > 1 else "")


def keep_freed_memory() -> None:
    """Make glibc reuse large blocks.

    XLA's CPU backend allocates its scratch space anew at every step. Past 32 MB glibc maps fresh
    pages each time, and faulting them in takes as long as the step. Only the main thread can keep
    blocks of any size, so steps are run on it.
    """
    if platform.libc_ver()[0] == "glibc" and not find_accelerator():
        mallopt = ctypes.CDLL("libc.so.6").mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        jax.config.update("jax_cpu_enable_async_dispatch", False)


def is_first_host() -> bool:
    """Only the first host writes files and prints."""
    return jax.process_index() == 0


def check_hosts_agree(numbers: list[int]) -> None:
    """Hosts that read different progress from disk would hang, or train different weights."""
    if jax.process_count() > 1:
        gathered = multihost_utils.process_allgather(jax.numpy.asarray(numbers))
        if (gathered != gathered[0]).any():
            raise InputError("the hosts see different files; give all of them one shared folder")
