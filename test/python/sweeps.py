"""Marks for the cases that only `--sweeps` runs, since each would compile a program of its own.

    @sweep                         The whole test
    @sweep(width=[3, 5])           Its cases with one of these widths
    @emulator_sweep(width=[3, 5])  Those of them whose `device` or `backend` is an emulator

With several names, a case must match them all. What is marked must leave a sample that is not.
"""

import pytest

sweep, emulator_sweep = pytest.mark.sweep, pytest.mark.emulator_sweep


def is_swept(marks, case):
    """`case` has the value of each of the test's parameters."""
    is_emulated = str(case.get("device", case.get("backend"))).startswith("emu")
    kinds = ("sweep", "emulator_sweep") if is_emulated else ("sweep",)
    return any(
        all(case[name] in values for name, values in mark.kwargs.items())
        for mark in marks
        if mark.name in kinds
    )


def deselect(config, items):
    kept, swept = [], []
    for item in items:
        case = item.callspec.params if hasattr(item, "callspec") else {}
        (swept if is_swept(item.iter_markers(), case) else kept).append(item)
    config.hook.pytest_deselected(items=swept)
    items[:] = kept
