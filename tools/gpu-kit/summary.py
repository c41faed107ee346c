"""Writes the report for people: summary.md and the chart."""

import json
import runpy
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import progress
from stages import ROOT, TIMINGS

#: The chart has these heads, if they were timed, and the summary all.
CHART_HEADS = [16, 32]


def get_verdict(report: dict[str, Any]) -> str:
    counts = Counter(stage["status"] for stage in report["stages"])
    text = ", ".join(f"{counts[s]} {s}" for s in ("passed", "failed", "skipped", "pending"))
    return f"Stages: {text}." + " Run the same command again to go on." * bool(counts["pending"])


def _table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join(
        "| " + " | ".join(str(cell).replace("|", "/") for cell in line) + " |" for line in lines
    )


def _describe_tests(out: Path, stages: list[dict[str, Any]]) -> Iterator[str]:
    tests = [test for stage in stages for test in progress.read(out, stage["name"]).values()]
    rows = [
        (test["stage"], test["name"].rpartition("::")[2], test["note"])
        for test in tests
        if test["outcome"] == "passed" and test["note"]
    ]
    if rows:
        yield from ("## Against the CPU", _table(("Stage", "Test", "Found"), rows))
    if skips := Counter(test["note"] for test in tests if test["outcome"] == "skipped"):
        yield from ("## Skipped tests", _table(("Reason", "Tests"), skips.most_common()))


def _describe_failures(out: Path, stages: list[dict[str, Any]]) -> Iterator[str]:
    for stage in stages:
        tests = [t for t in progress.read(out, stage["name"]).values() if t["outcome"] == "failed"]
        if tests or stage["status"] == "failed":
            yield f"## Failed: {stage['name']}"
            texts = [f"{test['name']}\n{test['note']}" for test in tests[:3]]
            texts += ["\n".join(test["name"] for test in tests[3:])]
            yield "```\n" + ("\n\n".join(texts).strip() or stage["output"].strip()) + "\n```"


def _describe_timings(timings: dict[str, Any]) -> Iterator[str]:
    def tabulate(key: str, form: str) -> str:
        lines = []
        for row in rows:
            cells = dict.fromkeys(names, "")
            for result in row["results"]:
                if result[key]:
                    cells[result["contender"]] = (
                        f"{result[key]:{form}}" + "*" * result["waited_for_host"]
                    )
                elif result["is_wrong"]:
                    cells[result["contender"]] = "WRONG"
            lines.append([row["name"], *cells.values()])
        return _table(["Workload", *names], lines)

    rows, machine = timings["workloads"], timings["machine"]
    results = [result for row in rows for result in row["results"]]
    names = list(dict.fromkeys(r["contender"] for r in results if r["median_ms"] or r["is_wrong"]))
    yield "## Milliseconds for a call"
    yield (
        f"{machine['name']}. The roofs are {machine['flops_per_second'] / 1e12:.3g} TFLOP/s and "
        f"{machine['bytes_per_second'] / 1e9:.0f} GB/s. These are medians, in {timings['dtype']}."
    )
    yield tabulate("median_ms", ".3f")
    if any(result["host_ms"] for result in results):
        yield from ("## Milliseconds on the host", tabulate("host_ms", ".3f"))
        yield "A star means that the GPU waited for the host, so the two times are not apart."
    reasons = Counter((r["contender"], r["reason"]) for r in results if r["reason"])
    lines = [(*key, count) for key, count in reasons.items()]
    if lines:
        yield from ("## Not timed", _table(("Contender", "Reason", "Workloads"), lines))


def _read_timings(out: Path) -> Any:
    return json.loads((out / TIMINGS).read_text()) if (out / TIMINGS).exists() else None


def write_summary(out: Path, report: dict[str, Any]) -> None:
    stages, host = report["stages"], report["host"]
    parts = [f"# gdnjit on {host['name']}", get_verdict(report)]
    if host["device"] != "cuda":
        parts.append("**This is a rehearsal at small sizes. Nothing here ran on a GPU.**")
    parts.append(", ".join(f"{name} {version}" for name, version in host["versions"].items()) + ".")
    rows = [(s["name"], s["status"], round(s["seconds"]), s["reason"]) for s in stages]
    parts += [_table(("Stage", "Status", "Seconds", "Reason"), rows), "log.txt has their output."]
    parts += [*_describe_failures(out, stages), *_describe_tests(out, stages)]
    if timings := _read_timings(out):
        parts += _describe_timings(timings)
    (out / "summary.md").write_text("\n\n".join(parts) + "\n")


def draw_chart(out: Path) -> None:
    if not (timings := _read_timings(out)):
        return
    rows = timings["workloads"]
    rows = [row for row in rows if row["heads"] == CHART_HEADS] or rows
    for row in rows:
        row["results"] = [r for r in row["results"] if "segment=" not in r["contender"]]
    if any(result["median_ms"] for row in rows for result in row["results"]):
        draw = runpy.run_path(str(ROOT / "benchmarks/peers/chart.py"))["draw"]
        draw(timings | {"workloads": rows}, out / "chart.png")
