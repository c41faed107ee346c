"""Times the compile of examples/qwen35_mixer.mlir for every target: cold, and from the disk cache.

Each figure comes from a new process. GPU targets need NVRTC but no GPU, so the driver's loading
of the cubin is not in their times.

    .venv/bin/python benchmarks/compile_time.py
"""

import argparse
import os
import sys
import tempfile
import time
from statistics import median

from tool import EXAMPLE, describe_machine, gdn

TARGETS = ["cpu", "sm_80", "sm_86", "sm_89", "sm_90a", "sm_100", "sm_120"]


def measure(target: str, cache: str, expected: str) -> tuple[float, float]:
    """The milliseconds of the compile call, and of the whole process."""
    # The CPU is here, so its times include loading the code.
    option = "--device" if target == "cpu" else "--target"
    start = time.perf_counter()
    (report,) = gdn("cache", "warm", EXAMPLE, option, target, "--cache-dir", cache)["programs"]
    process = 1e3 * (time.perf_counter() - start)
    if report["cache"] != expected:
        sys.exit(f"{target}: expected a cache {expected}, got a {report['cache']}")
    return report["compile_ms"], process


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--targets", nargs="+", default=TARGETS)
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args()
    # NVRTC has a cache of its own where there is a driver, and a cold compile must not hit it.
    os.environ["CUDA_CACHE_DISABLE"] = "1"

    print(describe_machine())
    print(f"\nMilliseconds: median of {options.turns} turns.\n")
    print("| Target | Cold | Cached | Cold, whole process | Cached, whole process |")
    print("|---|---|---|---|---|")
    for target in options.targets:
        turns = []
        for _ in range(options.turns):
            with tempfile.TemporaryDirectory() as cache:
                turns.append((*measure(target, cache, "miss"), *measure(target, cache, "hit")))
        cold, cold_process, cached, cached_process = map(median, zip(*turns, strict=True))
        print(
            f"| {target} | {cold:.0f} | {cached:.1f} | {cold_process:.0f} | {cached_process:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
