"""Adds up the JUnit reports of several test runners into one line."""

import argparse
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree


def outcome(case: ElementTree.Element) -> str:
    tags = {child.tag for child in case}
    if tags & {"failure", "error"}:
        return "failed"
    return "skipped" if "skipped" in tags else "passed"


def count(report: Path, status: int) -> Counter[str]:
    """A runner that crashed or ran nothing counts as one failure, whatever it reported."""
    try:
        counts = Counter(map(outcome, ElementTree.parse(report).iter("testcase")))
    except (OSError, ElementTree.ParseError):
        counts = Counter()
    if not counts["failed"] and (status != 0 or not counts["passed"]):
        print(f"{report.stem} did not finish its tests (exit status {status})", file=sys.stderr)
        counts["failed"] = 1
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--runner", nargs=2, action="append", required=True, metavar=("REPORT", "EXIT_STATUS")
    )
    total: Counter[str] = Counter()
    for report, status in parser.parse_args().runner:
        total += count(Path(report), int(status))
    if total["skipped"]:
        print(f"{total['skipped']} skipped")
    print(f"{total['passed']} passed, {total['failed']} failed")
    return 1 if total["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
