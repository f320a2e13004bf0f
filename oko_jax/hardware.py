"""Which accelerator this machine has. Needs only the standard library: `make` asks it first."""

import os
import shutil
import subprocess
from pathlib import Path

_GOOGLE = "0x1ae0"
_TPU_CHIPS = {"0x0027", "0x0056", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076"}


def find_accelerator(pci_devices: Path = Path("/sys/bus/pci/devices")) -> str | None:
    """The extra that installs JAX for this machine: "cuda", "tpu" or None."""
    if shutil.which("nvidia-smi") and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False)
        if listing.stdout.startswith("GPU"):
            return "cuda"
    for device in pci_devices.glob("*"):
        vendor, chip = ((device / name).read_text().strip() for name in ("vendor", "device"))
        if vendor == _GOOGLE and chip in _TPU_CHIPS:
            return "tpu"
    return None


if __name__ == "__main__":
    print(find_accelerator() or "")
