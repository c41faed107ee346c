"""Checks and then times gdnjit beside its peers, on the shapes of Qwen3.5.

    python benchmarks/peers --json results.json --chart results.svg

It needs gdnjit and torch, and no network. A contender that cannot run is listed with the reason.
"""

import argparse
import json
import re
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

import torch
from chart import draw
from clocks import Clock, Turn, count_copies
from contenders import Contender, Unavailable, list_contenders
from machine import Machine, find_versions, measure_machine, name_machine
from operations import OPERATIONS
from workloads import Tensors, Workload, find_error, make_lengths


@dataclass
class Result:
    contender: str
    #: Why it has no time.
    reason: str | None = None
    is_wrong: bool = False
    #: The largest error of any result, as a fraction of its limit.
    error: float | None = None
    turns_ms: list[float] = field(default_factory=list)
    median_ms: float | None = None
    over_gdnjit: float | None = None
    roofline_share: float | None = None
    #: These are as in `Turn`, and for a GPU only.
    host_ms: float | None = None
    waited_for_host: bool = False

    def add_turns(self, turns: list[Turn]) -> None:
        self.turns_ms = [turn.ms for turn in turns]
        self.median_ms = median(self.turns_ms)
        if host := [turn.host_ms for turn in turns if turn.host_ms]:
            self.host_ms = median(host)
        self.waited_for_host = 2 * sum(turn.waited for turn in turns) > len(turns)


def check(
    name: str, prepare: Contender, workload: Workload, inputs: Tensors, want: Tensors
) -> Result:
    try:
        call = prepare(workload, inputs)
        error = find_error(call.read(call.run()), want, workload.dtype)
    except Unavailable as reason:
        return Result(name, str(reason))
    except Exception as failure:  # A peer may fail in any way, and the others still count.
        summary = f"{type(failure).__name__}: {str(failure).strip().partition(chr(10))[0]}"
        return Result(name, summary, is_wrong=name.startswith("gdnjit"))
    if error <= 1:
        return Result(name, error=error)
    return Result(name, f"wrong: its error is {error:.3g} times the limit", is_wrong=True)


def compete(workload: Workload, contenders: dict[str, Contender], turns: int) -> list[Result]:
    inputs = workload.make_inputs()
    want = workload.compute_reference(inputs)
    results = {n: check(n, prepare, workload, inputs, want) for n, prepare in contenders.items()}

    count = count_copies(workload.device, sum(tensor.nbytes for tensor in inputs.values()))
    # The boundaries are shared, as by a model's layers: FLA plans once for each such tensor.
    floats = {name: tensor for name, tensor in inputs.items() if tensor.is_floating_point()}
    copies = [
        inputs,
        *(inputs | {n: t.clone() for n, t in floats.items()} for _ in range(1, count)),
    ]
    clocks = {
        name: Clock([contenders[name](workload, copy).run for copy in copies], workload.device)
        for name, result in results.items()
        if turns and not result.reason
    }
    rounds = [{name: clock.take_turn() for name, clock in clocks.items()} for _ in range(turns)]
    for name in clocks:
        results[name].add_turns([each[name] for each in rounds])
    return list(results.values())


def find_row(report: dict[str, Any], workload: Workload) -> dict[str, Any]:
    """The report's row for a workload, which is added if it is not there."""
    rows: list[dict[str, Any]] = report["workloads"]
    for row in rows:
        if (row["name"], row["lengths"]) == (workload.name, workload.lengths):
            return row
    flops, least_bytes = workload.count()
    machine = Machine(**report["machine"])
    bound = max(flops / machine.flops_per_second, least_bytes / machine.bytes_per_second)
    rows.append(
        {
            "name": workload.name,
            "operation": workload.operation,
            "heads": workload.heads,
            "lengths": workload.lengths,
            "model_flops": flops,
            "least_bytes": least_bytes,
            "roofline_ms": 1e3 * bound,
            "results": [],
        }
    )
    return rows[-1]


def add_results(row: dict[str, Any], results: list[Result]) -> None:
    row["results"] += map(asdict, results)
    times = {result["contender"]: result["median_ms"] for result in row["results"]}
    for result in row["results"]:
        if result["median_ms"]:
            result["roofline_share"] = row["roofline_ms"] / result["median_ms"]
            result["over_gdnjit"] = times.get("gdnjit") and result["median_ms"] / times["gdnjit"]


def show(results: list[dict[str, Any]]) -> None:
    for result in results:
        text = result["reason"] or f"right: its error is {result['error']:.2f} of the limit"
        if turns := result["turns_ms"]:
            text = f"{result['median_ms']:9.3f} ms ({min(turns):.3f} to {max(turns):.3f}), "
            text += f"{result['roofline_share']:.1%} of the roofline"
            text += f", {result['over_gdnjit']:.2f}x gdnjit's time" if result["over_gdnjit"] else ""
            text += f", {result['host_ms']:.3f} ms on the host" if result.get("host_ms") else ""
            text += ", which the GPU waited for" if result.get("waited_for_host") else ""
        print(f"  {result['contender']:28}{text}", flush=True)


def parse_heads(text: str) -> tuple[int, int]:
    keys, values = map(int, text.split("/"))
    if keys < 1 or values < 1 or values % keys != 0:
        raise ValueError(text)
    return keys, values


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def segment(text: str) -> int | None:
    return None if text == "None" else positive(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("benchmarks/peers", description=__doc__.splitlines()[0])
    add = parser.add_argument
    add(
        "--device",
        default="cuda" if torch.cuda.is_available() else "cpu",
        help="cpu, cuda, or emu:TARGET to rehearse a GPU's run",
    )
    add("--contenders", nargs="+", metavar="NAME", help="as the output names them; default: all")
    add("--operations", nargs="+", choices=OPERATIONS, default=list(OPERATIONS))
    add(
        "--heads", nargs="+", type=parse_heads, default=[(2, 8), (16, 32), (16, 64)], metavar="H/HV"
    )
    add("--rows", nargs="+", default=["1x32768", "4x8192", "8x1024", "ragged"], metavar="NxT")
    add("--shrink", type=positive, help="divides all lengths; 1 on a GPU and 16 on a CPU")
    add(
        "--dtype",
        choices=["bfloat16", "float16", "float32"],
        help="float32 on a CPU, else bfloat16",
    )
    add("--threads", type=positive, default=torch.get_num_threads())
    add("--turns", type=positive, default=5)
    add("--check-only", action="store_true", help="calls each contender once, and times nothing")
    add("--segments", nargs="+", type=segment, default=[], help="more lengths to time, or None")
    add("--ggml", type=Path, help="the folder of libggml-cpu.so, if not llama-cpp-python's")
    add("--json", type=Path)
    add("--resume", action="store_true", help="adds to the JSON file what it does not have yet")
    add("--chart", type=Path, help="an .svg or .png file; needs matplotlib")
    options = parser.parse_args()

    if not re.fullmatch(r"cpu|cuda|emu:\w+", options.device):
        parser.error(f"--device must be cpu, cuda or emu:TARGET, but is '{options.device}'")
    on_gpu = options.device == "cuda"
    if on_gpu and not torch.cuda.is_available():
        parser.error("torch finds no CUDA device")
    options.shrink = options.shrink or (1 if on_gpu else 16)
    options.dtype = options.dtype or ("float32" if options.device == "cpu" else "bfloat16")
    options.emulated = options.device.partition(":")[2] or None
    try:
        options.rows = {row: make_lengths(row, options.shrink) for row in options.rows}
    except ValueError as error:
        parser.error(str(error))
    known = list_contenders(options.segments, options.ggml)
    if unknown := set(options.contenders or ()) - set(known):
        parser.error(f"there is no contender '{min(unknown)}', only: {', '.join(known)}")
    options.contenders = {name: known[name] for name in options.contenders or known}
    if options.resume and not options.json:
        parser.error("--resume needs --json")
    if options.check_only and (options.json or options.chart):
        parser.error("--check-only gives no JSON and no chart")
    for path in (options.json, options.chart):
        if path and not path.parent.is_dir():
            parser.error(f"{path.parent} is no folder")
    return options


def list_workloads(options: argparse.Namespace) -> list[Workload]:
    device = torch.device("cuda" if options.device == "cuda" else "cpu")
    # A decode step has one token of each of many requests.
    requests = [1] * max(256 // options.shrink, 1)
    return [
        Workload(operation, heads, lengths, device, getattr(torch, options.dtype), options.emulated)
        for operation in options.operations
        # KDA's models have a q/k head for each value head.
        for heads in dict.fromkeys(
            (values if operation.startswith("kda") else keys, values)
            for keys, values in options.heads
        )
        for lengths in ([requests] if operation == "decode" else options.rows.values())
    ]


def open_report(options: argparse.Namespace, like: Workload) -> dict[str, Any]:
    if not (options.resume and options.json.exists()):
        machine = measure_machine(like.device, like.dtype, like.emulated)
        return {"machine": asdict(machine), "dtype": options.dtype, "workloads": []}
    report: dict[str, Any] = json.loads(options.json.read_text())
    there = report["machine"]["name"], report["machine"]["threads"], report["dtype"]
    here = name_machine(like.device, like.emulated), options.threads, options.dtype
    if there != here:
        sys.exit(f"{options.json} is for {there}, and this run is for {here}")
    report["machine"]["versions"] |= find_versions()
    return report


def check_all(options: argparse.Namespace) -> list[dict[str, Any]]:
    results = []
    for workload in list_workloads(options):
        print(f"\n{workload.name}", flush=True)
        found = [asdict(result) for result in compete(workload, options.contenders, 0)]
        show(found)
        results += found
    return results


def time_all(options: argparse.Namespace) -> list[dict[str, Any]]:
    workloads, results = list_workloads(options), []
    report = open_report(options, workloads[0])
    print(f"{Machine(**report['machine'])}")
    print(f"{options.dtype}, median (range) of {options.turns} turns")
    for workload in workloads:
        row = find_row(report, workload)
        print(f"\n{row['name']}: the roofline is {row['roofline_ms']:.3f} ms", flush=True)
        done = {result["contender"] for result in row["results"]}
        if missing := {name: c for name, c in options.contenders.items() if name not in done}:
            add_results(row, compete(workload, missing, options.turns))
        found = [result for result in row["results"] if result["contender"] in options.contenders]
        show(found)
        results += found
        if options.json:  # A run that is cut short, at any moment, keeps what it has.
            draft = options.json.with_name(f"{options.json.name}.new")
            draft.write_text(json.dumps(report, indent=1) + "\n")
            draft.replace(options.json)
    if options.chart:
        draw(report, options.chart)
    return results


def main() -> None:
    options = parse_options()
    torch.set_num_threads(options.threads)
    results = check_all(options) if options.check_only else time_all(options)
    if any(result["is_wrong"] and result["contender"].startswith("gdnjit") for result in results):
        sys.exit("gdnjit failed or gave a wrong result")
    if all(result["reason"] for result in results):
        sys.exit(f"no contender could run: {results[0]['reason']}")


if __name__ == "__main__":
    main()
