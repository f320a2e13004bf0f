import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from oko_jax import hardware

WORKER = Path(__file__).with_name("parallel_worker.py")


def train(out, devices, hosts=1):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    flags = {"XLA_FLAGS": f"--xla_force_host_platform_device_count={devices}"}
    workers = [
        subprocess.Popen(
            [sys.executable, WORKER, out, *([address, str(host)] if hosts > 1 else [])],
            env=os.environ | flags | {"JAX_PLATFORMS": "cpu"},
            stdout=subprocess.PIPE,
            text=True,
        )
        for host in range(hosts)
    ]
    try:
        printed = [worker.communicate(timeout=240)[0] for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    assert [worker.returncode for worker in workers] == [0] * hosts
    return printed[0], dict(np.load(out))


@pytest.fixture(scope="module")
def on_one_device(tmp_path_factory):
    return train(tmp_path_factory.mktemp("one") / "one.npz", devices=1)[1]


@pytest.mark.parametrize(
    ("devices", "hosts", "description"), [(4, 1, "4 devices"), (2, 2, "4 devices on 2 hosts")]
)
def test_any_devices_give_the_same_update(on_one_device, tmp_path, devices, hosts, description):
    printed, found = train(tmp_path / "many.npz", devices, hosts)
    assert description in printed
    assert any("batch_stats" in name for name in found)
    assert found["calimatch/params/head/temperature"] != 1.5
    for name, expected in on_one_device.items():
        np.testing.assert_allclose(found[name], expected, atol=2e-5, err_msg=name)
    assert (tmp_path / "many" / "50").is_dir()
    np.testing.assert_array_equal(found["resumed"], found["whole"])


@pytest.fixture
def with_a_gpu(tmp_path):
    tool = tmp_path / "nvidia-smi"
    tool.write_text("#!/bin/sh\necho 'GPU 0: A card'\n")
    tool.chmod(0o755)
    chosen = ("JAX_PLATFORMS", "CUDA_VISIBLE_DEVICES")
    env = {name: value for name, value in os.environ.items() if name not in chosen}
    return env | {"PATH": f"{tmp_path}{os.pathsep}{env['PATH']}"}


@pytest.mark.skipif(hardware.find_accelerator() is not None, reason="needs a CPU-only machine")
def test_an_unused_gpu_stops_the_run_with_advice(with_a_gpu):
    command = [sys.executable, "-m", "experiments.run"]
    done = subprocess.run(command, env=with_a_gpu, capture_output=True, text=True)
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert '".[cuda]"' in done.stderr and "JAX_PLATFORMS=cpu" in done.stderr


def test_a_backend_that_cannot_start_is_a_plain_error():
    command, env = [sys.executable, "-m", "experiments.run"], {"JAX_PLATFORMS": "absent"}
    done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 2 and "error: JAX cannot start" in done.stderr


def test_make_installs_for_the_hardware_and_without_tensorflow(with_a_gpu, tmp_path):
    command = ["make", "--dry-run", "run", f"VENV={tmp_path / 'env'}", f"PYTHON={sys.executable}"]
    plan = subprocess.check_output(command, env=with_a_gpu, cwd=WORKER.parents[2], text=True)
    assert '--editable ".[cuda]"' in plan


@pytest.mark.parametrize(("chip", "extra"), [("0x005e", "tpu"), ("0x0042", None)])
def test_a_tpu_is_told_from_googles_network_card(tmp_path, monkeypatch, chip, extra):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    (tmp_path / "slot").mkdir()
    (tmp_path / "slot" / "vendor").write_text("0x1ae0\n")
    (tmp_path / "slot" / "device").write_text(f"{chip}\n")
    assert hardware.find_accelerator(tmp_path) == extra
