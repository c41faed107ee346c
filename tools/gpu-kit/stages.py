"""What the kit runs, the safest first."""

import importlib.util
import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from processes import Command

ROOT = Path(__file__).resolve().parents[1]
#: The wheels are unpacked here, each apart, as a checkout keeps the peers.
PACKAGES = ROOT / ".venv"
CACHE = ROOT / ".cache"
TIMINGS = "timings.json"

TESTS, MAIN_JOB = "test/python/package", "test/python/package/test_main_job.py"
#: The tests of each stage. The compiles of each run in a process of their own.
MAIN_TESTS = (
    "test_the_mixer",
    "TestAPatchedModel::test_a_packed_training_step",
    "TestAPatchedModel::test_generate",
)
STRESS_TESTS = tuple(f"test_under_stress[{t}-{k}]" for t in ("bf16", "f16") for k in (64, 128))
MAPS_TEST = "test_the_driver_takes_every_tensor_map"
OPERATIONS = ("forward", "backward", "conv", "conv-backward", "decode", "kda", "kda-backward")
SEGMENTS = ("1024", "2048", "None")
#: The module that each needs. The kit brings only FLA.
PEERS = {"FlashQLA": "flash_qla", "FlashInfer": "flashinfer", "causal-conv1d": "causal_conv1d"}
#: Ours, as opposed to torch's.
KERNELS = "^gdn[0-9]+_"
NCU_SECTIONS = (
    *("SpeedOfLight", "LaunchStats", "Occupancy", "SchedulerStats", "WarpStateStats"),
    *("ComputeWorkloadAnalysis", "MemoryWorkloadAnalysis"),
)


@dataclass
class Stage:
    name: str
    #: They run side by side.
    commands: list[Command]
    #: Once a stage has hung, those with its schedule wait for all others.
    schedule: str | None = None
    #: What the stage "compile" runs for this one.
    compiles: list[Command] = field(default_factory=list)
    #: Why it cannot run on this host.
    skip: str | None = None
    #: A pattern in the output by which a tool says so itself.
    refusal: str | None = None
    runs_pytest: bool = False
    #: The file of the results that gets its output.
    log: str = "log.txt"
    #: The share of --timeout for which it may be silent.
    patience: float = 0.5


@dataclass
class Planner:
    #: What probe.py has found.
    host: dict[str, Any]
    out: Path
    timeout: float
    python_path: str

    def __post_init__(self) -> None:
        self.device: str = self.host["device"]
        self.no_gpu = None if self.device == "cuda" else "it needs a real GPU"
        self.heads = ["1/2"] if self.no_gpu else ["16/32", "2/8"]

    def list_stages(self) -> list[Stage]:
        stages = [*self.check("mma"), *self.time_gdnjit("mma"), self.test("mma")]
        stages += [*self.check("wgmma"), *self.time_gdnjit("wgmma")]
        stages += [self.run_tests("tensor maps", "wgmma", [MAPS_TEST], 1), self.test("wgmma")]
        stages += [self.sanitize("mma"), self.sanitize("wgmma"), self.profile(), *self.time_peers()]
        for stage in stages:
            if stage.schedule == "wgmma" and not self.host["has_wgmma"]:
                stage.skip = "wgmma needs an sm_90a GPU"
        return stages

    def check(self, schedule: str) -> Iterator[Stage]:
        gdn = [sys.executable, "-c", "import _gdnjit_tools; _gdnjit_tools.gdn()"]
        doctor = Command([*gdn, "doctor", "--device", self.device, "--schedule", schedule])
        yield Stage(f"doctor {schedule}", [doctor], schedule)
        yield self.run_tests(f"main job {schedule}", schedule, MAIN_TESTS, 3)
        yield self.run_tests(f"stress {schedule}", schedule, STRESS_TESTS, 8)

    def get_pytest(self, schedule: str) -> list[str | Path]:
        place = [f"--device={self.device}", f"--schedule={schedule}", f"--program-cache={CACHE}"]
        return ["pytest", "-m", "gpu", "-p", "no:cacheprovider", "--tb=short", *place]

    def make_pytest_stage(
        self,
        name: str,
        schedule: str,
        arguments: list[str],
        most_workers: int,
        gib: int,
        patience: float = 1,
    ) -> Stage:
        """A worker needs `gib` of the GPU's memory. A test that hangs ends only its worker."""
        fit = max(1, (self.host["memory_gib"] or 1000) // gib)
        words = [sys.executable, "-m", *self.get_pytest(schedule), "-p", "progress", "-p", "xdist"]
        words += ["-n", str(min(self.host["cores"], most_workers, fit)), "--dist=worksteal"]
        seconds = 0.8 * patience * self.timeout
        words += ["--max-worker-restart=8", "-o", f"faulthandler_timeout={seconds}"]
        words += ["-o", "faulthandler_exit_on_timeout=true", "--continue-on-collection-errors"]
        env = {"GDN_KIT_OUT": str(self.out), "GDN_KIT_STAGE": name}
        command = Command([*words, *arguments], env)
        return Stage(name, [command], schedule, runs_pytest=True, patience=patience)

    def run_tests(self, name: str, schedule: str, tests: Sequence[str], gib: int) -> Stage:
        names = [f"{MAIN_JOB}::{test}" for test in tests]
        stage = self.make_pytest_stage(name, schedule, names, len(names), gib)
        stage.compiles = [compile_only(*self.get_pytest(schedule), "-s", test) for test in names]
        return stage

    def test(self, schedule: str) -> Stage:
        """Every GPU test that has no stage of its own. They compile as they go, on all cores."""
        others = [f"--deselect={MAIN_JOB}::{t}" for t in (*MAIN_TESTS, *STRESS_TESTS, MAPS_TEST)]
        # One test may compile a dozen programs, one after another.
        name = f"tests {schedule}"
        return self.make_pytest_stage(name, schedule, [TESTS, *others], 16, 3, patience=2)

    def get_benchmark(self, *contenders: str) -> list[str | Path]:
        words: list[str | Path] = ["benchmarks/peers", "--device", self.device]
        return [*words, "--segments", *SEGMENTS, "--contenders", *contenders]

    def get_rows(self) -> list[str]:
        if self.no_gpu:
            return ["--rows", "1x32768", "--shrink", "256"]
        return ["--rows", "1x8192", "1x32768", "4x8192", "8x1024", "ragged"]

    def time(self, contender: str, env: dict[str, str], *flags: str) -> Stage:
        words = [sys.executable, *self.get_benchmark(contender), *self.get_rows(), *flags]
        words += ["--heads", *self.heads, "--turns", "1" if self.no_gpu else "5"]
        words += ["--resume", "--json", self.out / TIMINGS]
        return Stage(f"time {contender}", [Command(words, env)])

    def time_gdnjit(self, schedule: str) -> Iterator[Stage]:
        name = get_contender(schedule)
        for variant in ("", " nondet", *(f" segment={size}" for size in SEGMENTS)):
            stage = self.time(name + variant, {})
            short = [*self.get_benchmark(name + variant), "--check-only", "--rows", "1x64"]
            stage.compiles = [compile_only(*short, "--heads", heads) for heads in self.heads]
            stage.schedule = schedule
            yield stage

    def time_peers(self) -> Iterator[Stage]:
        """They compile and tune at their first calls, which can take minutes."""
        for name, module in PEERS.items():
            stage = self.time(name, {})
            absent = None if importlib.util.find_spec(module) else f"{module} is not installed"
            stage.skip, stage.patience = self.no_gpu or absent, 2
            yield stage

        # Only these get FLA on their path: transformers would use it too, even on a CPU.
        env = {"PYTHONPATH": f"{self.python_path}:{PACKAGES / 'peers'}"}
        # What Triton compiles here is kept, but not its choice, which a shared GPU would distort.
        compiles = [
            Command(
                [
                    *(sys.executable, *self.get_benchmark("FLA", "FLA unguarded"), "--check-only"),
                    *(*self.get_rows(), "--heads", heads, "--operations", operation),
                    *("--threads", "2"),
                ],
                env | {"FLA_CACHE_RESULTS": "0", "TRITON_PRINT_AUTOTUNING": "1"},
            )
            for heads in self.heads
            for operation in OPERATIONS
        ]
        yield Stage("compile FLA", compiles, skip=self.no_gpu, patience=2)
        for name, *flags in (["FLA"], ["FLA unguarded", "--operations=backward"]):
            stage = self.time(name, env, *flags)
            stage.skip, stage.patience, stage.refusal = self.no_gpu, 2, "is the same as FLA here"
            yield stage

    def find_tool(self, name: str) -> tuple[str, str | None]:
        """Its path, and why it cannot be used."""
        path = shutil.which(name) or shutil.which(name, path="/usr/local/cuda/bin")
        return path or name, self.no_gpu or (None if path else f"{name} is not installed")

    def get_one_call(self, row: str, *schedules: str) -> list[str | Path]:
        words = [sys.executable, *self.get_benchmark(*map(get_contender, schedules))]
        return [*words, "--check-only", "--heads", self.heads[0], "--rows", row]

    def sanitize(self, schedule: str) -> Stage:
        tool, skip = self.find_tool("compute-sanitizer")
        words = [tool, "--tool", "memcheck", "--error-exitcode", "1", "--print-limit", "20"]
        words += ["--launch-timeout", "0", "--padding", "256"]
        # Torch's probes of the driver fail on purpose, and its allocator hides a buffer's end.
        words += ["--report-api-errors", "no", "--kernel-name", f"regex={KERNELS}"]
        call = [*self.get_one_call("ragged", schedule), "--shrink", "32"]
        command = Command([*words, *call], {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"})
        name, refusal = f"compute-sanitizer {schedule}", "Device not supported"
        return Stage(name, [command], schedule, skip=skip, refusal=refusal, patience=1)

    def profile(self) -> Stage:
        tool, skip = self.find_tool("ncu")
        words: list[str | Path] = [tool, "--clock-control", "none", "-k", f"regex:{KERNELS}"]
        words += [word for section in NCU_SECTIONS for word in ("--section", section)]
        schedules = ["mma", "wgmma"] if self.host["has_wgmma"] else ["mma"]
        command = Command([*words, *self.get_one_call("4x8192", *schedules)])
        refusal = "ERR_NVGPUCTRPERM|Failed to initialize the profiler"
        options: dict[str, Any] = {
            "skip": skip,
            "refusal": refusal,
            "log": "ncu.txt",
            "patience": 1,
        }
        return Stage("ncu", [command], schedules[-1], **options)


def get_contender(schedule: str) -> str:
    return "gdnjit" if schedule == "mma" else f"gdnjit {schedule}"


def compile_only(*words: str | Path) -> Command:
    return Command([sys.executable, "kit/compile_only.py", *words], {"OMP_NUM_THREADS": "1"})
