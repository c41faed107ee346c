"""The two roofs of the roofline, measured on the machine that runs the benchmark."""

import ctypes
import importlib.metadata
import platform
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import torch

import gdnjit

PACKAGES = (
    "torch",
    "transformers",
    "llama-cpp-python",
    "onnxruntime",
    "triton",
    "fla-core",
    "flash-qla",
    "flashinfer-python",
    "causal-conv1d",
)

# Twelve independent chains hide a multiply-add's latency, and fit sixteen registers.
FMA_LOOP = """
#if defined(__AVX512F__)
#define BYTES 64
#elif defined(__AVX__)
#define BYTES 32
#else
#define BYTES 16
#endif
typedef float Vector __attribute__((vector_size(BYTES)));
volatile Vector factor, sink;
long run(long steps) {
  Vector a = factor, b = factor, sums[12];
  for (int i = 0; i < 12; ++i) sums[i] = factor;
  for (long step = 0; step < steps; ++step)
    _Pragma("GCC unroll 12") for (int i = 0; i < 12; ++i) sums[i] = sums[i] * a + b;
  for (int i = 0; i < 12; ++i) sink = sums[i];
  return steps * 12 * 2 * (BYTES / 4);
}
"""


@dataclass
class Machine:
    name: str
    threads: int
    versions: dict[str, str]
    flops_per_second: float
    #: How `flops_per_second` was measured.
    flops_method: str
    #: Read and written, in a large copy.
    bytes_per_second: float

    def __str__(self) -> str:
        versions = ", ".join(f"{name} {version}" for name, version in self.versions.items())
        return (
            f"{self.name}, {self.threads} CPU thread{'s' * (self.threads > 1)}\n{versions}\n"
            f"{self.flops_per_second / 1e12:.3f} TFLOP/s in {self.flops_method}, "
            f"{self.bytes_per_second / 1e9:.1f} GB/s in a copy"
        )


def find_best_rate(work: Callable[[], float], device: torch.device) -> float:
    """`work` says how much it did."""
    rates = []
    for _ in range(10):
        start = time.perf_counter()
        amount = work()
        if device.type == "cuda":
            torch.cuda.synchronize()
        rates.append(amount / (time.perf_counter() - start))
    return max(rates)


def measure_fma(compiler: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC", "-xc", "-"]
        command = [compiler, *flags, "-o", f"{folder}/fma.so"]
        subprocess.run(command, input=FMA_LOOP, text=True, check=True)
        run = ctypes.CDLL(f"{folder}/fma.so").run
    run.restype, run.argtypes = ctypes.c_long, [ctypes.c_long]
    threads = torch.get_num_threads()
    with ThreadPoolExecutor(threads) as pool:
        return find_best_rate(lambda: sum(pool.map(run, [10**7] * threads)), torch.device("cpu"))


def measure_products(device: torch.device, dtype: torch.dtype) -> float:
    size = 8192 if device.type == "cuda" else 2048
    matrix = torch.randn(size, size, device=device, dtype=dtype)
    return find_best_rate(lambda: 2 * size * (matrix @ matrix).numel(), device)


def measure_copy(device: torch.device) -> float:
    source = torch.ones(2**29 if device.type == "cuda" else 2**26, device=device)
    target = torch.empty_like(source)
    return find_best_rate(lambda: 2 * target.copy_(source).nbytes, device)


def find_versions() -> dict[str, str]:
    installed = {
        package.name.replace("_", "-"): package.version
        for package in importlib.metadata.distributions()
    }
    return {"gdnjit": gdnjit.__version__} | {
        name: installed[name] for name in PACKAGES if name in installed
    }


def name_machine(device: torch.device, emulated: str | None) -> str:
    if emulated:
        return f"The emulator of {emulated}, whose times say nothing about a GPU"
    if device.type == "cuda":
        return str(torch.cuda.get_device_name())
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return f"{model[1] if model else platform.machine()}, {torch.backends.cpu.get_cpu_capability()}"


def measure_machine(device: torch.device, dtype: torch.dtype, emulated: str | None) -> Machine:
    compiler = next(filter(None, map(shutil.which, ("cc", "clang-22", "clang"))), None)
    if device.type == "cuda":
        flops, method = measure_products(device, dtype), "a large matrix product"
    elif compiler:
        flops, method = measure_fma(compiler), "a loop of multiply-adds"
    else:
        flops = measure_products(device, torch.float32)
        method = "a large matrix product, for want of a C compiler"
    name, threads = name_machine(device, emulated), torch.get_num_threads()
    return Machine(name, threads, find_versions(), flops, method, measure_copy(device))
