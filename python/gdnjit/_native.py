"""Loads the binding of gdn/Jit.h, whose source is in lib/Python."""

import logging
import os
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import tvm_ffi

from ._modes import MODES

DTYPES = {
    "f32": torch.float32,
    "bf16": torch.bfloat16,
    "f16": torch.float16,
    "i32": torch.int32,
    "i64": torch.int64,
    "ui8": torch.uint8,
}


def to_namespace(fields: Any) -> SimpleNamespace:
    return SimpleNamespace(**{str(name): value for name, value in fields.items()})


def _load() -> Any:
    package = Path(__file__).resolve().parent
    # The first is in a wheel, and the second in a checkout.
    for folder in (package / "lib", package.parent.parent / "build/lib"):
        if (path := folder / "libgdn_python.so").is_file():
            return tvm_ffi.load_module(str(path))
    raise ImportError(
        f"gdnjit has no libgdn_python.so in {package / 'lib'}. "
        "Install the wheel, or run scripts/test.sh in a checkout"
    )


for _error in (OSError, KeyboardInterrupt, SystemExit):
    tvm_ffi.register_error(_error.__name__, _error)

#: Its functions release the GIL, and find torch's current stream through their tensors.
library = to_namespace(_load().make_module(logging.getLogger("gdnjit").log))
#: The operators of each mode.
kernels = {mode: to_namespace(getattr(library, mode)) for mode in MODES}

#: The rows of an exact sum that is not yet rounded.
LIMB_COUNT = int(library.limb_count)

#: How many threads a CPU program gets. With zero the library follows the variable.
get_threads = (lambda: 0) if os.environ.get("GDN_NUM_THREADS") else torch.get_num_threads
