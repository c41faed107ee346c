"""Says whether gdnjit is right on this host's GPU, and how fast it is there.

It needs no network. Run the same command again to go on with the stages that are pending.
"""

import argparse
import hashlib
import importlib.util
import json
import os
import re
import signal
import sys
import tempfile
import time
import zipfile
from collections import Counter
from pathlib import Path
from typing import Any

import progress
from processes import Command, Outcome, Runner
from stages import CACHE, PACKAGES, ROOT, Planner, Stage
from summary import draw_chart, get_verdict, write_summary

#: Kept back from --minutes, to end the processes and draw the chart.
CLOSING_SECONDS = 8
#: pytest's exit status when earlier runs have left it no test.
NO_TESTS = 5

Record = dict[str, Any]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("run", description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="for the report and the summary")
    add("--minutes", type=float, default=9, help="it stops within these (default: 9)")
    add("--device", default="cuda", help="emu:sm_90a rehearses on the emulator, at small sizes")
    add("--only", nargs="+", metavar="PATTERN", help="runs the stages whose names match")
    add(
        "--timeout",
        type=float,
        metavar="SECONDS",
        help="a test that is silent for so long has hung (default: 120, or 600 on the emulator)",
    )
    options = parser.parse_args()
    if not re.fullmatch(r"cuda|emu:\w+", options.device):
        parser.error("--device must be cuda or emu:TARGET. CUDA_VISIBLE_DEVICES chooses the GPU")
    if options.timeout is None:
        options.timeout = 120 if options.device == "cuda" else 600
    if not (options.minutes > 0 and options.timeout > 0):
        parser.error("--minutes and --timeout must be positive")
    try:
        options.only = re.compile("|".join(options.only or []))
    except re.error as error:
        parser.error(f"--only has a bad pattern: {error}")
    options.out = options.out.resolve()
    return options


def unpack(wheel_prefix: str, name: str) -> Path:
    """The host need not have pip."""
    if not (PACKAGES / name).exists():
        PACKAGES.mkdir(exist_ok=True)
        (wheel,) = ROOT.glob(f"wheels/{wheel_prefix}-*.whl")
        folder = Path(tempfile.mkdtemp(dir=PACKAGES))
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(folder)
        for tool in folder.glob("gdnjit/bin/*"):
            tool.chmod(0o755)
        folder.rename(PACKAGES / name)
    return PACKAGES / name


def make_environment() -> dict[str, str]:
    path = [unpack("gdnjit", "gdnjit"), ROOT / "kit"]
    if not importlib.util.find_spec("tvm_ffi"):
        path.append(unpack("apache_tvm_ffi", "tvm-ffi"))
    unpack("fla_core", "peers")
    inherited = filter(None, os.environ.get("PYTHONPATH", "").split(":"))
    return os.environ | {
        "PYTHONPATH": ":".join([*map(str, path), *map(os.path.abspath, inherited)]),
        "PYTHONUNBUFFERED": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "GDN_CACHE_DIR": str(CACHE),
        "HF_HUB_OFFLINE": "1",
    }


def make_record(name: str, status: str = "pending", reason: str = "it has not run yet") -> Record:
    record = {"name": name, "status": status, "reason": reason, "seconds": 0, "output": ""}
    return record | {"hung": False, "cuts": 0}


def get_last_line(output: str) -> str:
    return output.strip().rpartition("\n")[2][:300]


def get_stamp(command: Command) -> Path:
    """It marks a compile as done. A later run may be on another host, whose cache is cold."""
    return PACKAGES / f"compiled-{hashlib.sha256(str(command).encode()).hexdigest()[:16]}"


class Kit:
    def __init__(self, options: argparse.Namespace, runner: Runner, host: Record) -> None:
        self.options, self.out, self.runner = options, options.out, runner
        planner = Planner(host, self.out, options.timeout, runner.env["PYTHONPATH"])
        self.stages = planner.list_stages()
        build = (ROOT / "kit/build.txt").read_text().strip()
        self.report = self.open_report({"build": build, "host": host, "stages": []})
        earlier = {record["name"]: record for record in self.report["stages"]}
        self.records = {"compile": earlier.get("compile") or make_record("compile")}
        for stage in self.stages:
            record = earlier.get(stage.name) or make_record(stage.name)
            if record["status"] == "pending" and stage.skip:
                record = make_record(stage.name, "skipped", stage.skip)
            self.records[stage.name] = record
        self.report["stages"] = list(self.records.values())

    def open_report(self, new: Record) -> Record:
        if not (path := self.out / "report.json").exists():
            return new
        old: Record = json.loads(path.read_text())
        if "host" not in old:
            return new
        if (old["build"], old["host"]["name"]) != (new["build"], new["host"]["name"]):
            sys.exit(
                f"run: {self.out} has results of the kit {old['build']} on {old['host']['name']}, "
                f"and this is {new['build']} on {new['host']['name']}. Give another --out"
            )
        return old

    def list_pending(self) -> list[Stage]:
        """Stages that are likely to hang, or that have used up two runs, hold up no other."""
        hung = {s.schedule for s in self.stages if s.schedule and self.records[s.name]["hung"]}
        stages = [s for s in self.stages if self.records[s.name]["status"] == "pending"]
        stages = [stage for stage in stages if self.options.only.search(stage.name)]
        return sorted(stages, key=lambda s: (self.records[s.name]["cuts"] // 2, s.schedule in hung))

    def run(self) -> None:
        if not any(self.options.only.search(stage.name) for stage in self.stages):
            sys.exit(f"run: --only matches none of: {', '.join(s.name for s in self.stages)}")
        self.save()
        compiles = [command for stage in self.list_pending() for command in stage.compiles]
        if cold := [command for command in compiles if not get_stamp(command).exists()]:
            self.run_stage(Stage("compile", cold, patience=1))
        elif self.records["compile"]["status"] == "pending":
            self.records["compile"] |= {
                "status": "skipped",
                "reason": "nothing was left to compile",
            }
        while not self.runner.is_out_of_time() and (pending := self.list_pending()):
            self.run_stage(pending[0])
        self.save()

    def run_stage(self, stage: Stage) -> None:
        record, began, outcomes = self.records[stage.name], time.monotonic(), []
        silence = stage.patience * self.options.timeout
        print(f"{stage.name}: ", end="", flush=True)
        for outcome in self.runner.run(stage.commands, self.report["host"]["cores"], silence):
            outcomes.append(outcome)
            with (self.out / stage.log).open("a") as log:
                log.write(
                    f"\n==== {stage.name}: {outcome.end}\n$ {outcome.command}\n{outcome.output}"
                )
            if stage.name == "compile" and outcome.end != "cut":
                get_stamp(outcome.command).touch()
        record["seconds"] = round(record["seconds"] + time.monotonic() - began, 1)
        record |= self.judge(stage, outcomes, silence)
        record["cuts"] += record["status"] == "pending"
        print(f"{record['status']}: {record['reason']}", flush=True)
        self.save()

    def judge(self, stage: Stage, outcomes: list[Outcome], silence: float) -> Record:
        tests = progress.read(self.out, stage.name).values()
        counts = Counter(test["outcome"] for test in tests)
        tally = ", ".join(f"{count} {outcome}" for outcome, count in sorted(counts.items()))
        fine = (0, "cut", NO_TESTS) if tests else (0, "cut")
        for outcome in outcomes:
            if stage.refusal and (refusal := re.search(f".*({stage.refusal}).*", outcome.output)):
                return {"status": "skipped", "reason": refusal[0].strip()}
            if outcome.end not in fine:
                if isinstance(outcome.end, str):
                    reason = f"it hung: it printed nothing for {silence:.0f} seconds"
                elif outcome.end < 0:
                    reason = f"it crashed: {signal.strsignal(-outcome.end)}"
                else:
                    reason = tally if counts["failed"] else get_last_line(outcome.output)
                # pytest's own watch ends a test that hangs.
                hung = outcome.end == "hung" or "Timeout (" in outcome.output
                failure = {"status": "failed", "hung": hung, "output": outcome.output[-3000:]}
                return failure | {"reason": reason or f"its exit status is {outcome.end}"}
        if any(outcome.end == "cut" for outcome in outcomes):
            so_far = f", after {tally}" if tally else ""
            return {"status": "pending", "reason": f"the run ended before it did{so_far}"}
        if counts["failed"] or (stage.runs_pytest and not counts["passed"]):
            return {"status": "failed", "reason": tally or "it ran no test"}
        checks = re.search(r"\d+ of \d+ checks passed", outcomes[-1].output)
        return {
            "status": "passed",
            "reason": tally or (checks[0] if checks else "it ran to its end"),
        }

    def save(self) -> None:
        write_report(self.out, self.report)
        write_summary(self.out, self.report)


def write_report(out: Path, report: Record) -> None:
    draft = out / "report.json.new"
    draft.write_text(json.dumps(report, indent=1) + "\n")
    draft.replace(out / "report.json")


def find_host(options: argparse.Namespace, runner: Runner) -> Record:
    """Ends the run if it cannot."""
    probe = Command([sys.executable, "kit/probe.py", options.device])
    (outcome,) = runner.run([probe], 1, max(120, options.timeout))
    if outcome.end == 0:
        host: Record = json.loads(re.findall(r"^\{.*", outcome.output, re.MULTILINE)[-1])
        return host
    if outcome.end == "cut":
        record = make_record("set-up", "pending", "--minutes is too short even to start")
    else:
        reason = get_last_line(outcome.output) or f"looking for the GPU ended with: {outcome.end}"
        record = make_record("set-up", "failed", reason)
    if not (options.out / "summary.md").exists():
        write_report(options.out, {"stages": [record]})
    print(
        outcome.output.strip().rpartition("\n")[0],
        f"run: {record['reason']}",
        sep="\n",
        file=sys.stderr,
    )
    sys.exit(record["status"] == "failed")


def main() -> int:
    options = parse_options()
    seconds = 60 * options.minutes
    deadline = time.monotonic() + seconds - min(CLOSING_SECONDS, seconds / 4)
    options.out.mkdir(parents=True, exist_ok=True)
    runner = Runner(ROOT, make_environment(), deadline)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: setattr(runner, "deadline", 0))

    kit = Kit(options, runner, find_host(options, runner))
    kit.run()
    draw_chart(options.out)
    print(f"{get_verdict(kit.report)}\nSee {options.out / 'summary.md'}")
    return any(record["status"] == "failed" for record in kit.records.values())


if __name__ == "__main__":
    sys.exit(main())
