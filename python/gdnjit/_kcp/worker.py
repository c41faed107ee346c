"""Carries out a call on one rank, or measures it.

A call does all its allocating, copying, sending and launching through a `Worker`. A `Meter` goes
through the same code and only counts, so the byte queries cannot drift from what happens. Each
new kind of call is measured first, which also compiles its programs before anything is sent.
"""

import contextlib
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from .._checks import Shapes, refuse
from .._launch import ask, parse_emulator
from .._modes import Mode, check_mode
from .._native import get_threads, kernels
from .._signatures import SIGNATURES, Arguments
from .context import Context, Turn, Turns
from .route import Route
from .stamp import STAMP_BYTES, check_stamps, make_stamp

#: Of each piece of a workspace, and of each field in a row of a message, in bytes.
_PIECE_ALIGNMENT, _FIELD_ALIGNMENT = 256, 4
#: `gdn::kBufferAlignment`.
_BUFFER_ALIGNMENT = 16
_NO_TURN = Turn(0, 0)


@dataclass(eq=False)
class Workspace:
    """Scratch memory that the caller keeps. Calls that share it on a GPU run one after another.

    Given a `buffer` of bytes, a call that needs more raises ValueError. Without one, it grows.
    """

    mode: ClassVar[Mode]
    buffer: Tensor | None = None
    _grown: Tensor | None = field(default=None, init=False, repr=False)
    #: That of the last call on a GPU.
    _stream: Any = field(default=None, init=False, repr=False)

    @property
    def nbytes(self) -> int:
        memory = self._grown if self.buffer is None else self.buffer
        return 0 if memory is None else memory.nbytes

    def reserve(self, needed: int, device: torch.device) -> Tensor:
        memory = self._find_memory(needed, device)
        if device.type == "cuda" and not torch.cuda.is_current_stream_capturing():
            stream = torch.cuda.current_stream(device)
            if self._stream is not None and self._stream != stream:
                stream.wait_stream(self._stream)
                memory.record_stream(stream)
            self._stream = stream
        return memory

    def _find_memory(self, needed: int, device: torch.device) -> Tensor:
        if self.buffer is None:
            if self._grown is None or self.nbytes < needed or self._grown.device != device:
                self._grown = None  # The allocator may reuse it.
                with torch.inference_mode(False):
                    self._grown = torch.empty(needed, dtype=torch.uint8, device=device)
            return self._grown

        name, buffer = "workspace", self.buffer
        Shapes().check(name, buffer, "bytes", (torch.uint8,))
        if buffer.device != device:
            raise refuse(name, f"must be on {device} as 'ctx' is, but is on {buffer.device}")
        if not buffer.is_contiguous() or buffer.data_ptr() % _BUFFER_ALIGNMENT:
            raise refuse(name, f"must be dense, and start at a multiple of {_BUFFER_ALIGNMENT}")
        if len(buffer) < needed:
            raise refuse(name, f"has {len(buffer)} bytes, but the call needs {needed}")
        return buffer


class WorkspaceDetKcp(Workspace):
    __doc__ = Workspace.__doc__
    mode = "det"


class WorkspaceKcp(Workspace):
    __doc__ = Workspace.__doc__
    mode = "nondet"


WORKSPACES: dict[Mode, type[Workspace]] = {"det": WorkspaceDetKcp, "nondet": WorkspaceKcp}


class Worker:
    """Rows are the first dimension of the tensors that it moves."""

    def __init__(
        self, ctx: Context, emulator: str = "", memory: Tensor | None = None, turn: Turn = _NO_TURN
    ) -> None:
        """Without `memory` it allocates each piece by itself, and cannot launch."""
        self.ctx, self.emulator, self._memory, self._turn = ctx, emulator, memory, turn
        self._used = 0
        ctx.place.await_uploads()

    # Memory.

    def new(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """For a result."""
        return torch.empty(shape, dtype=dtype, device=self.ctx.device)

    def keep(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """For the saved set."""
        return self.new(shape, dtype)

    def take(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """From the workspace, until the enclosing `frame` ends."""
        start, size = self._used, math.prod(shape) * dtype.itemsize
        self._used += _round_up(size, _PIECE_ALIGNMENT)
        if self._memory is None:
            return self.new(shape, dtype)
        return self._memory[start : start + size].view(dtype).view(shape)

    @contextlib.contextmanager
    def frame(self) -> Iterator[None]:
        used = self._used
        yield
        self._used = used

    # Work.

    def do(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> None:
        """For a function of torch that writes into a given tensor."""
        function(*arguments, **options)

    def launch(self, name: str, arguments: Arguments) -> None:
        """`arguments` has the op's results too. A misaligned one is written through a copy."""
        inputs, results = SIGNATURES[name].arrange(arguments)
        with self.frame():
            aligned = [t if _is_aligned(t) else self.take(t.shape, t.dtype) for t in results]
            self._run(getattr(kernels[self.ctx.mode], name), [*inputs, *aligned])
            for result, written in zip(results, aligned, strict=True):
                if result is not written:
                    self.do(Tensor.copy_, result, written)

    def _run(self, function: Any, arguments: Sequence[Any]) -> None:
        assert self._memory is not None
        place, scratch = parse_emulator(self.emulator), self._memory[self._used :]
        if needed := function(*place, get_threads(), scratch, *arguments):
            raise RuntimeError(
                f"a program needs {needed} bytes of workspace, more than it asked for"
            )

    # Collectives.

    def stamp(self, terms: Any, parameters: Sequence[Tensor | None]) -> None:
        """Says what must be equal on all ranks. It comes before any collective, and any frame."""
        if self.ctx.world_size > 1:
            self._stamp = make_stamp(self, self._turn, describe(terms), parameters)

    def add_over_ranks(self, tensor: Tensor) -> None:
        """Its first `STAMP_BYTES` elements take a byte of the stamp each, so their sum is exact."""
        stamps = tensor[None, :STAMP_BYTES]
        with self.frame():
            expected = self.take(stamps.shape, stamps.dtype)
            self.do(Tensor.copy_, stamps, self._stamp)
            self.do(torch.add, stamps, stamps, alpha=self.ctx.world_size - 1, out=expected)
            self._add(tensor)
            check_stamps(self, stamps, expected)

    def _add(self, tensor: Tensor) -> None:
        dist.all_reduce(tensor, group=self.ctx.group)

    def _trade(self, route: Route, received: Tensor, sent: Tensor) -> None:
        counts = route.receive_counts, route.send_counts
        dist.all_to_all_single(received, sent, *counts, group=self.ctx.group)

    # Moving rows.

    def exchange(self, route: Route, tensors: Sequence[Tensor], keep: bool = False) -> Tensor:
        """The message that this rank receives. A row has the stamp, and a row of each tensor."""
        width = STAMP_BYTES + sum(_round_up(_count_row_bytes(t), _FIELD_ALIGNMENT) for t in tensors)
        received = (self.keep if keep else self.take)((len(route.receive_rows), width), torch.uint8)
        if route.is_silent:
            return received
        with self.frame():
            sent = self.take((len(route.send_rows), width), torch.uint8)
            if len(sent):
                self.do(Tensor.copy_, sent[:, :STAMP_BYTES], self._stamp)
                for tensor, part in zip(tensors, split(sent, tensors), strict=True):
                    self.do(torch.index_select, tensor, 0, route.send_rows, out=part)
            # gloo takes a message that is too short without a word.
            stamps = received[:, :STAMP_BYTES]
            self.do(Tensor.zero_, stamps)
            self._trade(route, received, sent)
        if len(received):
            check_stamps(self, stamps, self._stamp, route.receive_counts)
        return received

    def fill(self, route: Route, target: Tensor, source: Tensor, received: Tensor | None) -> Tensor:
        """Writes every row of `target`. `received` is the part of a message that is `source`'s."""
        if route.is_identity:
            self.do(Tensor.copy_, target, source)
        elif route.local_rows is not None:
            self.do(torch.index_select, source, 0, route.local_rows, out=target)
        if len(route.receive_rows):
            self.do(Tensor.index_copy_, target, 0, route.receive_rows, received)
        if len(route.zero_rows):
            self.do(Tensor.index_fill_, target, 0, route.zero_rows, 0)
        return target

    def assemble(self, route: Route, source: Tensor, received: Tensor | None = None) -> Tensor:
        """The route's target: `source` itself if possible, and otherwise in the workspace."""
        if route.is_identity:
            return source
        target = self.take((route.count, *source.shape[1:]), source.dtype)
        return self.fill(route, target, source, received)

    def move(self, route: Route, source: Tensor, target: Tensor) -> Tensor:
        """Exchanges and fills."""
        with self.frame():
            return self.fill(
                route, target, source, *split(self.exchange(route, [source]), [source])
            )


class Usage(NamedTuple):
    """In bytes. An all-reduce counts as its tensor, each way."""

    workspace: int = 0
    saved: int = 0
    sent: int = 0
    received: int = 0


class Meter(Worker):
    """Its tensors are on the meta device."""

    def __init__(self, ctx: Context, emulator: str) -> None:
        super().__init__(ctx, emulator)
        self.workspace_bytes = self.saved_bytes = self.sent_bytes = self.received_bytes = 0

    def new(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        return torch.empty(shape, dtype=dtype, device="meta")

    def keep(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        self.saved_bytes += math.prod(shape) * dtype.itemsize
        return super().keep(shape, dtype)

    def take(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        tensor = super().take(shape, dtype)
        self.workspace_bytes = max(self.workspace_bytes, self._used)
        return tensor

    def do(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> None:
        pass

    def _run(self, function: Any, arguments: Sequence[Any]) -> None:
        needed = ask(function, self.emulator, [self._stand_in(a) for a in arguments])
        self.take((needed,), torch.uint8)

    def _add(self, tensor: Tensor) -> None:
        self.sent_bytes += tensor.nbytes
        self.received_bytes += tensor.nbytes

    def _trade(self, route: Route, received: Tensor, sent: Tensor) -> None:
        self.sent_bytes += sent.nbytes
        self.received_bytes += received.nbytes

    def _stand_in(self, value: Any) -> Any:
        """The binding reads no element here, but wants a real device: one row serves for all."""
        if not (isinstance(value, Tensor) and value.is_meta):
            return value
        row = torch.empty(value.shape[-1], dtype=value.dtype, device=self.ctx.device)
        return row.expand(value.shape)


def split(message: Tensor, tensors: Sequence[Tensor]) -> list[Tensor]:
    """Views of the rows of each of `tensors` in a message."""
    parts, start = [], STAMP_BYTES
    for tensor in tensors:
        size = _count_row_bytes(tensor)
        parts.append(
            message[:, start : start + size].view(tensor.dtype).unflatten(1, tensor.shape[1:])
        )
        start += _round_up(size, _FIELD_ALIGNMENT)
    return parts


def describe(value: Any) -> Hashable:
    """Of a call's arguments, all that its memory and traffic depend on."""
    if isinstance(value, Tensor):
        return tuple(value.shape), value.dtype
    if isinstance(value, dict):
        value = list(value.items())
    return tuple(map(describe, value)) if isinstance(value, (list, tuple)) else value


def measure(ctx: Context, emulator: str, call: Callable[..., Any], *arguments: Any) -> Usage:
    """What `call(worker, *arguments)` takes."""

    def count() -> Usage:
        meter = Meter(ctx, emulator)
        with torch.no_grad():
            call(meter, *arguments)
        return Usage(
            meter.workspace_bytes, meter.saved_bytes, meter.sent_bytes, meter.received_bytes
        )

    return ctx.remember((call, emulator, describe(arguments)), count)


def perform(
    ctx: Context,
    emulator: str,
    workspace: Workspace | None,
    turn: Turn,
    call: Callable[..., Any],
    *arguments: Any,
) -> Any:
    """`call(worker, *arguments)`, with one allocation for all its scratch, or none."""
    if workspace is None:
        workspace = WORKSPACES[ctx.mode]()
    check_mode(ctx.mode, "workspace", workspace, WORKSPACES)
    if ctx.group is None and ctx.world_size > 1:
        raise refuse("ctx", "has no group, or a destroyed one, so it only answers the byte queries")
    needed = measure(ctx, emulator, call, *arguments).workspace
    worker = Worker(ctx, emulator, workspace.reserve(needed, ctx.place.device), turn)
    ctx.plan(Turns).begin(turn)  # A call that was refused may be made again.
    with torch.no_grad():
        return call(worker, *arguments)


def _is_aligned(tensor: Tensor | None) -> bool:
    return tensor is None or tensor.storage_offset() * tensor.itemsize % _BUFFER_ALIGNMENT == 0


def _count_row_bytes(tensor: Tensor) -> int:
    return math.prod(tensor.shape[1:]) * tensor.itemsize


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
