"""Runs a patched model on one rank's share of a packed row."""

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from .. import det
from .._checks import refuse, require
from .._kcp.attention import attend
from .._kcp.calls import outside_graphs
from .._kcp.context import Context
from .._kcp.fetch import fetch, plan_whole_row
from .._kcp.spans import locate
from ..compat._context import check_context
from . import try_shards
from .caches import find_cache
from .rebinding import rebind
from .samples import KEYWORD, get_boundaries, get_positions

#: The keyword that takes a `Shard` from the decoder to its layers.
SHARD = "gdnjit_shard"
_KINDS = ("linear_attention", "full_attention", "sliding_attention")
#: What an attention layer may ask of its function, and ours cannot do.
_UNSUPPORTED = ("softcap", "s_aux", "position_bias", "indices", "output_attentions")
#: The elements that torch's loops take at a time on a CPU divide this.
_VECTORS = 64


class Shard:
    """A context, as the layers of one call see it.

    Stock code cannot reshape a tensor without tokens, and would leave weights without gradients.
    So a rank that has no token runs on a stand-in, which the kernels and the result leave out.
    """

    def __init__(self, ctx: Any) -> None:
        self.ctx = ctx
        #: How many calls of attention have seen the other ranks.
        self.attended = 0

    def cut(self, tensor: Tensor, dim: int = 1) -> Tensor:
        count = self.ctx.num_tokens
        return tensor if tensor.shape[dim] == count else tensor.narrow(dim, 0, count)

    def round_up(self, hidden: Tensor) -> Tensor:
        """A linear layer's input. On a CPU, torch rounds the gates otherwise in a tensor's last,
        partial vector, which would make the layer's bits depend on where the shard ends.
        """
        count, unit = max(1, hidden.shape[1]), _VECTORS if hidden.is_cpu else 1
        return _pad(hidden, count + -count % unit)

    def convolve(self, x: Tensor, weight: Tensor, bias: Any, activation: Any = None) -> Any:
        y = det.causal_conv1d_det_kcp(self.cut(x), weight, self.ctx, bias, activation)
        return _pad(y, x.shape[1]), None

    def apply_rule(self, inputs: tuple[Tensor, ...], options: dict[str, Any]) -> Any:
        rule: Any = det.chunk_kda_det_kcp if inputs[3].dim() == 4 else det.chunk_gdn_det_kcp
        return _pad(rule(*map(self.cut, inputs), self.ctx, **options), inputs[0].shape[1]), None


def _pad(tensor: Tensor, length: int, dim: int = 1) -> Tensor:
    shape = list(tensor.shape)
    shape[dim] = length - shape[dim]
    return torch.cat([tensor, tensor.new_zeros(shape)], dim) if shape[dim] > 0 else tensor


def find_shard(tokens: Tensor, arguments: dict[str, Any]) -> Shard | None:
    """For a call on `tokens` [B, T, ...]."""
    if SHARD in arguments or arguments.get("cp_context") is None:
        return arguments.get(SHARD)
    return _take_shard(tokens, arguments)


@outside_graphs
def _take_shard(tokens: Tensor, arguments: dict[str, Any]) -> Shard:
    ctx = arguments["cp_context"]
    check_context(ctx, None, use_cache=arguments.get("use_cache"))
    for boundaries in get_boundaries(arguments).values():
        check_context(ctx, boundaries)
    if (name := find_cache(arguments)[0]) is not None:
        raise refuse(name, "cannot be given together with 'cp_context', which keeps no states")
    for name in ("attention_mask", "seq_idx"):
        if arguments.get(name) is not None:
            problem = "cannot be given together with 'cp_context', which has the boundaries"
            raise refuse(name, f"{problem}. gdnjit.training.shard_batch removes padding")
    ctx.check_shard(
        "input_ids" if arguments.get("input_ids") is not None else "inputs_embeds", tokens
    )
    if arguments.get("position_ids") is not None:
        axes, own = get_positions(arguments["position_ids"], tokens), ctx.plan(count_positions)
        # Those of images are out of step with the tokens.
        fits = axes == own if len(axes) == 1 else axes.any(0) | (own == 0)
        problem = "must count from 0 in each document of 'cp_context', at its token_indices"
        require(fits.all(), "position_ids", problem)
    return Shard(ctx)


def count_positions(ctx: Context) -> Tensor:
    """[1, T]: of the shard's tokens, within their documents."""
    tokens, edges = ctx.partition.token_indices(ctx.rank), ctx.partition.edges
    return ctx.place.upload((tokens - edges[locate(edges, tokens)])[None])


def check_layers(config: Any) -> None:
    for kind in sorted(set(config.layer_types).difference(_KINDS)):
        problem = f"is not supported for '{config.model_type}', which has layers of '{kind}'"
        raise refuse("cp_context", problem)


def _check_rotation(config: Any, ctx: Context) -> None:
    """Beyond a limit, two kinds of RoPE take their frequencies from a call's highest position."""
    rope = getattr(config, "rope_parameters", None) or {}
    if (kind := rope.get("rope_type")) == "longrope":
        limit = rope["original_max_position_embeddings"]
    elif kind == "dynamic":
        limit = config.max_position_embeddings
    else:
        return
    if (ctx.partition.edges.diff() > limit).any():
        problem = f"has a document of more than {limit} tokens, for which '{kind}' RoPE"
        raise refuse("cp_context", f"{problem} would differ between the ranks; use 'yarn'")


def run_decoder(
    stock: Callable[..., Any], model: Any, embeds: Tensor, arguments: dict[str, Any], shard: Shard
) -> Any:
    config, ctx, positions = model.config, shard.ctx, _prepare(model, arguments, shard.ctx)
    changes = {
        "input_ids": None,
        "inputs_embeds": _pad(embeds, 1),
        "position_ids": _pad(positions, 1, -1),
        # With a dict, transformers makes no masks of its own.
        "attention_mask": dict.fromkeys(_KINDS),
        "use_cache": False,
        "return_dict": True,
        KEYWORD: None,
        SHARD: shard,
    }
    # FSDP would copy a context, and so drop its plans, on the way into each block.
    others = {name: value for name, value in arguments.items() if name != "cp_context"}
    output = stock(model, **(others | changes))
    if shard.attended < sum(kind != _KINDS[0] for kind in config.layer_types[: len(model.layers)]):
        problem = "cannot reach an attention layer, whose forward another library has replaced"
        raise refuse("cp_context", problem)

    output["last_hidden_state"] = shard.cut(output["last_hidden_state"])
    if output.get("hidden_states"):
        output["hidden_states"] = tuple(
            h if h is None else shard.cut(h) for h in output.hidden_states
        )
    if output.get("router_logits"):
        output["router_logits"] = _gather(ctx, [shard.cut(t, 0) for t in output.router_logits])
    is_named = arguments.get("return_dict")
    return output if (config.return_dict if is_named is None else is_named) else output.to_tuple()


@outside_graphs
def _prepare(model: Any, arguments: dict[str, Any], ctx: Context) -> Tensor:
    """Refuses a model that cannot be split, and gives the positions."""
    check_layers(model.config)
    _check_rotation(model.config, ctx)
    if SHARD not in arguments:  # The trial itself gives one.
        try_shards(model.__class__)
    positions = arguments.get("position_ids")
    return ctx.plan(count_positions) if positions is None else positions


@outside_graphs
def _gather(ctx: Context, logits: list[Tensor]) -> tuple[Tensor, ...]:
    """The loss that balances experts is no sum over tokens, so it needs the whole row's."""
    return fetch(ctx, ctx.plan(plan_whole_row), "router", logits)


def make_attention(stock: Any) -> Callable[..., Any]:
    """`stock` is a class of full attention. Without a shard, its own forward runs."""
    tried = stock.forward

    @functools.wraps(tried)
    def forward(self: Any, *positional: Any, **keywords: Any) -> Any:
        if SHARD in keywords:
            return _redirect(stock.forward)(self, *positional, **keywords)
        if keywords.get("cp_context") is not None:
            raise refuse("cp_context", "must be given to the model or a block, not its attention")
        return stock.forward(self, *positional, **keywords)

    return forward


@outside_graphs
@functools.cache
def _redirect(forward: Callable[..., Any]) -> Any:
    functions: Any = SimpleNamespace(get_interface=lambda *_: _attend)
    return rebind(forward, {"ALL_ATTENTION_FUNCTIONS": functions})


def _attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    dropout: float = 0.0,
    scaling: float | None = None,
    sliding_window: int | None = None,
    **keywords: Any,
) -> tuple[Tensor, None]:
    for name in _UNSUPPORTED:
        if keywords.get(name) is not None and keywords[name] is not False:
            raise refuse(name, "cannot be given together with 'cp_context'")
    if keywords.get("is_causal") is False or not module.is_causal:
        raise refuse("is_causal", "cannot be False with 'cp_context'")
    shard = keywords[SHARD]
    shard.attended += 1
    q, k, v = (shard.cut(t, 2) for t in (query, key, value))
    options: Any = {"scale": scaling, "window": sliding_window, "dropout": dropout}
    return _pad(attend(shard.ctx, q, k, v, layer=module.layer_idx, **options), 1), None
