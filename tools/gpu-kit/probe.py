"""Describes the host and the device that is named, as one line of JSON."""

import importlib.metadata
import json
import os
import platform
import sys
from typing import Any

import torch

import gdnjit


def describe(device: str) -> dict[str, Any]:
    packages = ("apache-tvm-ffi", "transformers", "pytest", "pytest-xdist")
    versions = {"gdnjit": gdnjit.__version__, "Python": platform.python_version()}
    versions |= {"torch": torch.__version__} | {n: importlib.metadata.version(n) for n in packages}
    host = {"device": device, "cores": len(os.sched_getaffinity(0)), "versions": versions}
    if device != "cuda":
        target = device.removeprefix("emu:")
        try:
            with gdnjit.testing.emulate(target):
                name = f"the emulator of {target}"
        except ValueError as error:
            sys.exit(str(error))
        return host | {"name": name, "has_wgmma": target == "sm_90a", "memory_gib": None}
    if not torch.cuda.is_available():
        sys.exit("PyTorch sees no GPU. To rehearse on the emulator, give --device emu:sm_90a")
    gpu = torch.cuda.get_device_properties(0)
    has_wgmma = (gpu.major, gpu.minor) == (9, 0)
    return host | {"name": gpu.name, "has_wgmma": has_wgmma, "memory_gib": gpu.total_memory >> 30}


if __name__ == "__main__":
    print(json.dumps(describe(sys.argv[1])))
