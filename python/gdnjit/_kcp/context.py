"""One rank's view of a partition, on which all the ranks have agreed."""

import ctypes
import hashlib
import itertools
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from .._checks import refuse
from .._modes import Mode, check_mode
from .._signatures import SIGNATURES
from .partition import PARTITIONS, Partition, take_integer
from .route import Place
from .spans import Spans, get_offsets

_T = TypeVar("_T")
#: What the ranks compare, in the words of an error.
_AGREED = ("the mode", "'cu_seqlens'", "the layout", "'segment'", "'conv_kernel_size'")
_builds = itertools.count(1)


class Turn(NamedTuple):
    """Which forward a call is or belongs to. Ranks that keep in step have the same."""

    context: int
    number: int


class Turns:
    """Counts the forwards with one context."""

    def __init__(self, ctx: "Context") -> None:
        self.next = Turn(hash_values(ctx.digest), 0)

    def begin(self, turn: Turn) -> None:
        """A backward or a recomputation has an earlier turn, and does not count."""
        if turn == self.next:
            self.next = turn._replace(number=turn.number + 1)


class _WeakGroup:
    """A field that leaves a group to torch.distributed, so that `destroy_process_group` ends it.

    The threads of a group that lives until the interpreter exits can abort the process.
    """

    def __get__(self, ctx: Any, owner: type) -> Any:
        return self if ctx is None else ctx._group and ctx._group()

    def __set__(self, ctx: Any, group: Any) -> None:
        vars(ctx)["_group"] = None if group is None else weakref.ref(group)


@dataclass(frozen=True, eq=False, repr=False)
class Context:
    """It serves every layer that sees the batch, and keeps their plans. None may refer to it."""

    mode: ClassVar[Mode]
    partition: Partition
    #: Without one, a context of several ranks only answers the byte queries.
    group: Any
    #: Within the group.
    rank: int
    device: torch.device
    conv_kernel_size: int | None = 4

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: rank {self.rank} on {self.device}, {self.partition}>"

    @property
    def world_size(self) -> int:
        return self.partition.world_size

    @property
    def token_indices(self) -> Tensor:
        """This rank's tokens, as positions in the batch: int64, on the context's device."""
        return self._get_table("tokens", lambda: self.partition.token_indices(self.rank))

    @cached_property
    def cu_seqlens_cpu(self) -> Tensor:
        """The boundaries of the shard's runs of consecutive tokens of one document."""
        with torch.device("cpu"):
            return get_offsets(self.partition.runs.of(self.rank).lengths).int()

    @property
    def cu_seqlens(self) -> Tensor:
        """`cu_seqlens_cpu`, on the context's device."""
        return self._get_table("edges", lambda: self.cu_seqlens_cpu)

    @cached_property
    def num_tokens(self) -> int:
        return self.partition.token_counts[self.rank]

    @cached_property
    def place(self) -> Place:
        return Place(self.rank, self.world_size, torch.device(self.device))

    @cached_property
    def digest(self) -> tuple[int, ...]:
        """One number for each of `_AGREED`."""
        part, shards = self.partition, self.partition.shards
        return (
            hash_values(self.mode),
            hash_values(part.cu_seqlens),
            hash_values(part.world_size, shards.rank, shards.start, shards.end),
            hash_values(part.segment),
            hash_values(self.conv_kernel_size),
        )

    @cached_property
    def _kept(self) -> dict[Hashable, Any]:
        return {}

    def _get_table(self, name: str, make: Callable[[], Tensor]) -> Tensor:
        if name not in self._kept:
            with torch.inference_mode(False):  # Indexing saves it for its backward.
                self._kept[name] = self.place.upload(make())
        self.place.await_uploads()
        return self._kept[name]

    def remember(self, key: Hashable, make: Callable[[], _T]) -> _T:
        if key not in self._kept:
            self._kept[key] = make()
        return self._kept[key]

    def plan(self, kind: Callable[..., _T], *options: Hashable) -> _T:
        """`kind(self, *options)`, which is made on the host when it is first needed."""

        def make() -> _T:
            with torch.device("cpu"):
                return kind(self, *options)

        return self.remember((kind, *options), make)

    def pack(self, sequences: Spans) -> Tensor:
        """`cu_seqlens` for a row that holds this rank's `sequences`."""
        return self.place.upload(get_offsets(sequences.of(self.rank).lengths).int())

    def check_shard(self, name: str, tensor: Tensor) -> None:
        """`tensor` is [B, T, ...]. A query's may be a meta tensor."""
        batch, tokens = tensor.shape[:2]
        if batch != 1:
            raise refuse(name, f"must be one packed row, but has a batch of {batch}")
        if tokens != self.num_tokens:
            raise refuse(
                name,
                f"must have the {self.num_tokens} tokens of rank {self.rank}'s shard, but has "
                f"{tokens}. Take them with ctx.token_indices",
            )
        if tensor.device != self.place.device and not tensor.is_meta:
            raise refuse(name, f"must be on {self.device} as 'ctx' is, but is on {tensor.device}")


# Within the class, it would be the field's default.
Context.group = _WeakGroup()


class ContextDetKcp(Context):
    """What `build_context_det_kcp` gives."""

    mode = "det"


class ContextKcp(Context):
    """What `gdnjit.nondet.build_context_kcp` gives."""

    mode = "nondet"


_C = TypeVar("_C", bound=Context)
CONTEXTS: dict[Mode, type[Context]] = {"det": ContextDetKcp, "nondet": ContextKcp}


def build_context_kcp(
    mode: Mode,
    /,
    part: Partition,
    group: Any,
    rank: int,
    device: torch.device | str | int,
    conv_kernel_size: int | None = 4,
) -> Context:
    """Makes a rank's context for one batch. All the ranks of `group` call it together.

    They compare their partitions, and all of them raise ValueError if any differs. Under NCCL that
    waits for the device, which no later call does.

    Args:
        group: A process group, or None for the default one. One rank alone needs none.
        rank: This process's, within `group`.
        device: Where this rank's tensors are.
        conv_kernel_size: The widest convolution that will use the context, or None if none will.
    """
    return join(CONTEXTS[mode], part, group, rank, device, conv_kernel_size)


def join(
    kind: type[_C], part: Partition, group: Any, rank: Any, device: Any, conv_kernel_size: Any
) -> _C:
    """Builds a context of that class."""
    check_mode(kind.mode, "part", part, PARTITIONS)
    rank, device = take_integer("rank", rank), _take_device(device)
    if conv_kernel_size is not None:
        conv_kernel_size = take_integer("conv_kernel_size", conv_kernel_size)
    if group is None and part.world_size > 1:
        if not dist.is_initialized():
            raise refuse("group", "is None, and torch.distributed has not been initialised")
        group = dist.group.WORLD
    if group is not None and dist.get_rank(group) < 0:
        raise refuse("group", "does not include this process")

    ctx = kind(part, group, rank, device, conv_kernel_size)
    # A rank that has found a fault still joins the comparison, so that the others do not wait.
    fault = _find_fault(ctx)
    views = gather(ctx, [next(_builds), fault is not None, *ctx.digest])
    if fault is not None:
        raise refuse(*fault)
    for other, (_, failed, *digest) in enumerate(views):
        pairs = zip(_AGREED, digest, ctx.digest, strict=True)
        if subject := next((name for name, theirs, ours in pairs if theirs != ours), None):
            raise ValueError(
                f"the ranks disagree about the partition: {subject} differs between rank {rank} "
                f"and rank {other}"
            )
        if failed:
            raise ValueError(f"rank {other} could not build its context, and has raised the cause")
    # Two batches may have one partition, so the first rank's count of builds tells them apart.
    ctx.plan(Turns).next = Turn(hash_values(ctx.digest, views[0][0]), 0)
    return ctx


def _take_device(value: Any) -> torch.device:
    try:
        device = torch.device(value)
    except RuntimeError as error:
        raise refuse("device", f"must name a device: {error}") from None
    if device.type == "cpu":
        return torch.device("cpu")
    if device.type != "cuda" or not torch.cuda.is_available():
        raise refuse("device", f"must be the CPU or an available CUDA device, but is {device}")
    return torch.device("cuda", torch.cuda.current_device()) if device.index is None else device


def _find_fault(ctx: Context) -> tuple[str, str] | None:
    """An argument and its problem."""
    size = 1 if ctx.group is None else dist.get_world_size(ctx.group)
    rank = 0 if ctx.group is None else dist.get_rank(ctx.group)
    if ctx.world_size != size:
        return "part", f"is for {ctx.world_size} ranks, but 'group' has {size}"
    if ctx.rank != rank:
        return "rank", f"must be {rank}, this process's rank in 'group', but is {ctx.rank}"
    width, limit = ctx.conv_kernel_size, SIGNATURES["causal_conv1d"].limits["W"]
    if width is not None and not limit.least <= width <= limit.most:
        limits = f"from {limit.least} to {limit.most}"
        return "conv_kernel_size", f"must be None or {limits}, but is {width}"
    return None


def gather(ctx: Context, numbers: list[int]) -> list[list[int]]:
    """Each rank's `numbers`."""
    if ctx.group is None or (size := dist.get_world_size(ctx.group)) == 1:
        return [numbers]
    config = dist.get_backend_config(ctx.group)
    backends = dict(pair.split(":") for pair in config.split(","))
    if ctx.device.type not in backends:
        raise refuse("device", f"is {ctx.device}, but 'group' has only the back end {config}")
    device = "cpu" if backends.get("cpu") == "gloo" else ctx.device
    table = torch.empty(size, len(numbers), dtype=torch.int64, device=device)
    dist.all_gather(list(table), torch.tensor(numbers, device=device), group=ctx.group)
    return table.tolist()


def hash_values(*values: Any) -> int:
    """Tensors must be dense."""
    digest = hashlib.sha256()
    for value in values:
        is_tensor = isinstance(value, Tensor)
        digest.update(
            ctypes.string_at(value.data_ptr(), value.nbytes) if is_tensor else repr(value).encode()
        )
    return int.from_bytes(digest.digest()[:8], "little", signed=True)
