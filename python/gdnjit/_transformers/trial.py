"""Tries the patch on a miniature model, since the installed release may be one we have not seen."""

import copy
import inspect
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from unittest import mock

import torch
import transformers
from torch import Tensor, nn

from .. import det
from . import indexer
from .families import get_family, get_part
from .kernels import KERNELS
from .rebinding import find_function
from .shard import SHARD, Shard

MINIATURE = {
    "vocab_size": 8,
    "pad_token_id": None,
    "bos_token_id": None,
    "eos_token_id": None,
    "hidden_size": 32,
    "intermediate_size": 8,
    "num_hidden_layers": 2,
    "layer_types": ["linear_attention", "full_attention"],
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 32,
    "num_experts": 2,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 8,
    "shared_expert_intermediate_size": 8,
}
#: On the relative error. Rounding gives about 1e-6.
LIMIT = 1e-4


def try_patch(decoder: Any, patch: Callable[[Any], Any], compare: Any = None) -> None:
    """Raises `RuntimeError` unless a patched `decoder` gives what the stock one does."""
    module = sys.modules[decoder.__module__]
    try:
        parts = {get_part(value) for value in vars(module).values() if isinstance(value, type)}
        if "indexer" in parts and not indexer.KERNELS.keys() <= vars(module).keys():
            raise AttributeError("its indexer is of another kind than that of transformers 5.27")
        # Stock would log a warning, or pick GPU kernels if those were installed.
        fallbacks = {
            name: find_function(getattr(module, name)) for name in KERNELS if hasattr(module, name)
        }
        # A new thread has none of the caller's modes: no autocast, default device or emulator.
        with mock.patch.multiple(module, **fallbacks), ThreadPoolExecutor(1) as pool:
            pool.submit(compare or _compare, decoder, patch).result()
    except Exception as error:
        raise RuntimeError(
            f"the patch does not fit {decoder.__name__} of transformers "
            f"{transformers.__version__}, as a trial on a miniature model shows: {error!r}"
        ) from error


class _Skip(nn.Module):
    def forward(self, hidden: Tensor, *_: Any, **__: Any) -> Tensor:
        return hidden


def _make_miniature(decoder: Any, generator: torch.Generator) -> Any:
    family: Any = get_family(decoder)
    config = decoder.config_class(**copy.deepcopy(MINIATURE | family.miniature))
    with torch.random.fork_rng(devices=[]):
        model = decoder(config)
    for module in list(model.modules()):
        # Liger and its like put in norms and MLPs that need a GPU. These do not mix tokens.
        for name, child in module.named_children():
            is_foreign = not type(child).__module__.startswith(("transformers.", "torch."))
            if is_foreign and name.endswith(("norm", "mlp", "expert", "experts")):
                setattr(module, name, _Skip())
        # New parameters, since accelerate may be putting all on the meta device.
        for name, old in module.named_parameters(recurse=False):
            values = 0.2 * torch.randn(old.shape, generator=generator, device="cpu")
            # A slow decay lets the state show.
            module._parameters[name] = nn.Parameter(values - 3 * (name == "A_log"))
    return model.float().eval()


@torch.no_grad()  # type: ignore[untyped-decorator]
def _compare(decoder: Any, patch: Callable[[Any], Any]) -> None:
    generator = torch.Generator().manual_seed(0)
    stock = _make_miniature(decoder, generator)
    patched = patch(copy.deepcopy(stock))
    x = torch.randn(2, 12, 32, generator=generator, dtype=torch.float32, device="cpu")
    ids = torch.randint(7, (2, 12), generator=generator, device="cpu")
    names = list(inspect.signature(stock.forward).parameters)
    cache_name = names[3]

    def take_ids(index: Any) -> dict[str, Tensor]:
        return {"ple_input_ids": ids[:, index]} if "ple_input_ids" in names else {}

    want = stock(inputs_embeds=x, use_cache=False, **take_ids(slice(None)))[0]

    def check(what: str, model: Any, cache: Any, places: list[int], **marks: Tensor) -> None:
        """Feeds the tokens at `places`, and NaN for -1."""
        index = torch.tensor(places, device="cpu")
        tokens = x[:, index].masked_fill(index[:, None] < 0, torch.nan)
        marks |= {cache_name: cache, **take_ids(index)}
        got = model(inputs_embeds=tokens, **marks)[0][:, index >= 0]
        _check_close(what, got, want[:, index[index >= 0]])

    cache = transformers.DynamicCache(config=stock.config)
    check("a prefill", patched, cache, [0, 1, 2, 3, 4])
    check("a decode step", patched, cache, [5])
    check("a second prefill", patched, cache, [6, 7])
    check("stock's step from our cache", stock, cache, [8])
    if "kwargs" in inspect.signature(cache.activate_past_recording).parameters:
        cache.activate_past_recording(recurrent_states_to_keep=3)
        check("a draft", patched, cache, [9, 10, 11])
        cache.crop(-2)
        check("a step after a crop", patched, cache, [10])

    cache = transformers.DynamicCache(config=stock.config)
    places = torch.tensor([[0, 1, 2, 3, 4, 0, -1, 1, 2, 3, 4, -1, 5]] * 2, device="cpu")
    marks = {"attention_mask": places[:, :-1] >= 0, "position_ids": places[:, :-1]}
    check("a packed row", patched, cache, places[0, :-1].tolist(), **marks)
    marks = {"attention_mask": places >= 0, "position_ids": places[:, -1:]}
    marks["attention_mask"][:, :5] = False
    check("a step after a packed row", patched, cache, [5], **marks)


@torch.no_grad()  # type: ignore[untyped-decorator]
def compare_shards(decoder: Any, patch: Callable[[Any], Any]) -> None:
    """One rank holds its tokens out of order. That shows any mixing which bypasses the context."""
    generator = torch.Generator().manual_seed(0)
    stock = _make_miniature(decoder, generator)
    x = torch.randn(1, 12, 32, generator=generator, dtype=torch.float32, device="cpu")
    want = torch.cat([stock(inputs_embeds=t, use_cache=False)[0] for t in x.split([8, 4], 1)], 1)
    part = det.partition_det_kcp([0, 8, 12], 1, fragments=[(0, 5, 10), (0, 0, 5), (0, 10, 12)])
    ctx = det.build_context_det_kcp(part, None, 0, "cpu")
    got = patch(stock)(inputs_embeds=x[:, ctx.token_indices], **{SHARD: Shard(ctx)})[0]
    _check_close("a call with 'cp_context'", got, want[:, ctx.token_indices])


def _check_close(what: str, got: Tensor, want: Tensor) -> None:
    # torch may have been told to multiply in bf16.
    rows = torch.randn(24, 32, generator=torch.Generator().manual_seed(0), device="cpu").float()
    exact = rows.double() @ rows.double().T
    limit = max(LIMIT, 50 * float((rows @ rows.T - exact).norm() / exact.norm()))
    if not (error := float((got - want).norm() / got.norm())) <= limit:
        raise AssertionError(f"{what} is off by {error:.2g}")
