"""What the benchmarks share: the `gdn` command, the example and the machine's name."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
EXAMPLE = ROOT / "examples/qwen35_mixer.mlir"


def gdn(*arguments: object) -> Any:
    """Runs the command and returns its JSON. If it fails, so does the benchmark."""
    command = [str(word) for word in (ROOT / "build/bin/gdn", *arguments, "--json")]
    process = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if process.returncode != 0:
        sys.exit(f"failed with status {process.returncode}: {' '.join(command)}")
    return json.loads(process.stdout)


def describe_machine() -> str:
    info = Path("/proc/cpuinfo").read_text()
    model = re.search(r"^model name\s*: (.*)", info, re.MULTILINE)
    vectors = next((f", {name}" for name in ("avx512f", "avx2") if f" {name}" in info), "")
    return (
        f"{model[1] if model else os.uname().machine}{vectors}, "
        f"{len(os.sched_getaffinity(0))} usable cores, load {os.getloadavg()[0]:.1f}"
    )
