"""How the benchmarks compare calls: first their results, and then their times."""

import sys
import time
from collections.abc import Callable, Mapping
from statistics import median

import torch

Tensors = dict[str, torch.Tensor]


def check_agreement(got: Tensors, want: Tensors, limit: float) -> None:
    """Ends the benchmark unless `got` is as close to the fallback's results as `limit` asks."""
    for name, reference in want.items():
        error = float((got[name].double() - reference.double()).norm() / reference.double().norm())
        print(f"{name} differs from the fallback's by {error:.1e} (limit {limit})")
        if not error <= limit:
            sys.exit("the results disagree, so nothing was timed")


def take_turns(
    calls: Mapping[str, Callable[[], object]],
    turns: int,
    repeats: int = 1,
    synchronize: Callable[[], object] = lambda: None,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, list[float]]:
    """The milliseconds of one call in each turn, after a turn that is not timed.

    Taking turns lets a change in the machine's speed reach all the calls.
    """
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(1 + turns):
        for name, call in calls.items():
            synchronize()
            start = clock()
            for _ in range(repeats):
                call()
            synchronize()
            times[name].append(1e3 * (clock() - start) / repeats)
    return {name: values[1:] for name, values in times.items()}


def spread(values: list[float], decimals: int = 1) -> str:
    """The median, and the range."""
    middle, least, most = (f"{f(values):.{decimals}f}" for f in (median, min, max))
    return f"{middle} ({least} to {most})"
