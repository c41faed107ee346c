"""Programs that are compiled from IR text, and the cache that all programs share."""

import contextlib
from dataclasses import dataclass
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from ._checks import check_is_tensor, refuse
from ._launch import ask, choose_device, current, launch, parse_emulator
from ._native import DTYPES, library, to_namespace
from ._ops.counting import is_counting
from ._ops.registration import NoGradient, define_tally, is_watched

_tally = define_tally("compiled_program")


@dataclass(frozen=True)
class CacheInfo:
    """Counts since the process began."""

    compiles: int
    disk_hits: int
    #: Calls that found their program ready.
    memory_hits: int
    disk_writes: int
    #: Entries that were damaged, or could not be read, written or loaded.
    disk_failures: int
    #: Where programs are kept on disk, or empty if nowhere.
    folder: str


def cache_info() -> CacheInfo:
    """What the program cache has done."""
    return CacheInfo(**vars(to_namespace(library.get_cache_info())))


@dataclass(frozen=True)
class TensorSpec:
    """One input or result of a program."""

    name: str
    dtype: torch.dtype
    #: None is a size that each call chooses.
    shape: tuple[int | None, ...]
    #: An input that is passed as a number.
    is_scalar: bool
    #: An input that a call changes.
    is_in_place: bool


def _to_spec(fields: Any) -> TensorSpec:
    spec = to_namespace(fields)
    shape = tuple(None if size < 0 else size for size in spec.shape)
    return TensorSpec(str(spec.name), DTYPES[spec.dtype], shape, spec.is_scalar, spec.is_in_place)


def _choose_first_device() -> str:
    """With "auto", every rank of a job would take the memory for a context on the first GPU."""
    if torch.cuda.is_initialized():
        name = f"cuda:{torch.cuda.current_device()}"
        with contextlib.suppress(RuntimeError):
            library.check_device(name)
            return name
    return "auto"


class Program:
    """What `compile` gives. A call takes the inputs by position or by name.

    It gives a tensor for a function with one result, and otherwise a tuple. It has no gradient.
    """

    def __init__(self, ir_text: str, device: str | None, schedule: str | None) -> None:
        self._text, self._schedule, self._is_pinned = ir_text, schedule or "", device is not None
        #: By device and schedule.
        self._loaded: dict[tuple[str, str], Any] = {}
        emulated, its_schedule, _ = parse_emulator(current.emulator)
        if device or not emulated:
            self._first = self._load(device or _choose_first_device(), "")
        else:
            self._first = self._load(emulated, its_schedule)
        self.name = str(self._first.name)
        self.inputs = tuple(map(_to_spec, self._first.inputs))
        self.results = tuple(map(_to_spec, self._first.results))

    def __repr__(self) -> str:
        inputs, results = (", ".join(s.name for s in side) for side in (self.inputs, self.results))
        return f"<gdnjit.Program {self.name}({inputs}) -> ({results})>"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        inputs = self._bind(args, kwargs)
        if is_watched(value for value in inputs if isinstance(value, Tensor)):
            reason = f"the compiled program '{self.name}' has no gradient"
            results = NoGradient.apply(reason, self._run, current.emulator, *inputs)
        else:
            results = self._run(current.emulator, *inputs)
        if is_counting():
            cost = self.cost(*inputs)
            flops = cost["model_flops"]  # A `tile` program has none.
            _tally((cost["executed_flops"] or 0) if flops is None else flops)
        return results[0] if len(results) == 1 else tuple(results)

    def cost(self, /, *args: Any, **kwargs: Any) -> dict[str, int | None]:
        """The work of a call: model_flops, executed_flops, tensor_core_flops and least_bytes.

        It waits for integer inputs that are on a GPU. A count that cannot be derived is None.
        """
        inputs = self._bind(args, kwargs)
        program, _ = self._select(current.emulator, inputs)
        # Without the boundaries and slots, padding would count as work.
        inputs = [
            value if spec.dtype.is_floating_point else value.cpu()
            for spec, value in zip(self.inputs, inputs, strict=True)
        ]
        return vars(to_namespace(ask(program.get_cost, "", inputs)))

    def _run(self, emulator: str, *inputs: Any) -> list[Tensor]:
        program, device = self._select(emulator, inputs)
        results = [
            torch.empty(tuple(shape), dtype=spec.dtype, device=device)
            for spec, shape in zip(self.results, ask(program.get_shapes, "", inputs), strict=True)
        ]
        launch(program.run, emulator, inputs, results)
        for spec, value in zip(self.inputs, inputs, strict=True):
            if spec.is_in_place:
                torch.autograd.graph.increment_version(value)
        return results

    def _load(self, device: str, schedule: str) -> Any:
        key = (device, self._schedule or schedule)
        if key not in self._loaded:
            self._loaded[key] = to_namespace(library.compile(self._text, *key))
        return self._loaded[key]

    def _select(self, emulator: str, inputs: Any) -> tuple[Any, torch.device]:
        """The program for these inputs, and where its results belong."""
        first = next((value for value in inputs if isinstance(value, Tensor)), None)
        if self._is_pinned or first is None:
            program = self._first
        else:
            program = self._load(*choose_device(first, emulator))
        return program, torch.device(program.device if program.device[:4] == "cuda" else "cpu")

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        names = [spec.name for spec in self.inputs]
        if len(args) > len(names):
            raise TypeError(f"{self.name} takes {len(names)} inputs, but got {len(args)}")
        given = dict(zip(names, args, strict=False))
        for name in kwargs:
            if name in given or name not in names:
                problem = "is given twice" if name in given else f"is no input of {self.name}"
                raise TypeError(f"'{name}' {problem}")
        given |= kwargs

        inputs = []
        for spec in self.inputs:
            if spec.name not in given:
                raise TypeError(f"{self.name} needs the input '{spec.name}'")
            value = given[spec.name]
            if not spec.is_scalar:
                check_is_tensor(spec.name, value)
                if value.layout != torch.strided or not (value.is_cpu or value.is_cuda):
                    raise refuse(spec.name, "must be a dense tensor on the CPU or a CUDA device")
                inputs.append(value.resolve_neg())
            elif isinstance(value, Real):
                inputs.append(float(value))
            else:
                raise TypeError(f"'{spec.name}' must be a number, but is {type(value).__name__}")
        return inputs


def compile(
    ir_text: str, *, device: str | torch.device | None = None, schedule: str | None = None
) -> Program:
    """Compiles `gdn` or `tile` text that has one function. Faults in it raise ValueError.

    Args:
        device: "cpu", "cuda:N" or "emu:TARGET". If None, each call runs where its tensors are.
        schedule: A family of schedules, such as "mma". If None, the target's default.
    """
    if not isinstance(ir_text, str):
        raise TypeError(f"'ir_text' must be a str, but is {type(ir_text).__name__}")
    name = None if device is None else str(device)
    if name == "cuda" and torch.cuda.is_available():
        name = f"cuda:{torch.cuda.current_device()}"
    return Program(ir_text, name, schedule)
