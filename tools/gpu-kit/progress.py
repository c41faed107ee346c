"""A pytest plugin that writes down each test's outcome, and leaves out those that have one."""

import functools
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pytest

FILE = "tests.jsonl"


def read(folder: Path, stage: str) -> dict[str, dict[str, Any]]:
    """By the tests' names. A line that a kill has cut short has no end."""
    text = (folder / FILE).read_text() if (folder / FILE).exists() else ""
    tests: dict[str, dict[str, Any]] = {}
    for test in (json.loads(line) for line in text.splitlines() if line.endswith("}")):
        # The first failure has the cause. A later one only says that its worker has ended.
        if test["stage"] == stage and tests.get(test["name"], {}).get("outcome") != "failed":
            tests[test["name"]] = test
    return tests


def _get_place() -> tuple[Path, str]:
    return Path(os.environ["GDN_KIT_OUT"]), os.environ["GDN_KIT_STAGE"]


@functools.cache
def _list_done_at_start() -> list[str]:
    return list(read(*_get_place()))


def pytest_configure_node(node: Any) -> None:
    """xdist deals tests by number, so a worker that replaces another must list the same ones."""
    node.workerinput["done"] = _list_done_at_start()


def pytest_collection_modifyitems(config: Any, items: list["pytest.Item"]) -> None:
    items[:] = [item for item in items if item.nodeid not in config.workerinput["done"]]


def pytest_runtest_logreport(report: "pytest.TestReport") -> None:
    if "PYTEST_XDIST_WORKER" in os.environ:
        # After a kernel's fault, every later call of this process would fail. xdist replaces it.
        if report.failed and _has_lost_the_gpu():
            os._exit(1)
    elif report.when == "call" or not report.passed:
        folder, stage = _get_place()
        notes = [str(value) for name, value in report.user_properties if name == "note"]
        if isinstance(report.longrepr, tuple):
            notes = [report.longrepr[2].removeprefix("Skipped: ")]
        elif report.failed:
            notes = [report.longreprtext[-3000:]]
        test = {"stage": stage, "name": report.nodeid, "outcome": report.outcome}
        with (folder / FILE).open("a") as file:
            file.write("\n" + json.dumps(test | {"note": "; ".join(notes)}))


def _has_lost_the_gpu() -> bool:
    import torch

    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError:
        return True
    return False
