"""Small models of each family that can be patched, and what stock transformers makes of them."""

import contextlib
import copy
import importlib
import inspect
from unittest import mock

import pytest
import torch
import transformers
from harness import relative_error
from transformers.models.qwen3_5 import modeling_qwen3_5

import gdnjit
from gdnjit._transformers import decoder
from gdnjit._transformers.kernels import KERNELS
from gdnjit._transformers.rebinding import find_function

#: What the installed release calls a model's cache.
CACHE = list(inspect.signature(modeling_qwen3_5.Qwen3_5TextModel.forward).parameters)[4]
#: Whether its caches keep the states that `crop` goes back to.
CAN_CROP = hasattr(transformers.Cache, "get_recurrent_states_to_keep")
FAMILIES = ("dense", "moe", "vision", "vision_moe", "next")
WORDS, IMAGE, VIDEO, VISION_START = 90, 91, 92, 93
#: Shorter than the filter, longer than a chunk, and a single token.
LENGTHS = (2, 70, 1, 11)

TEXT = {
    "vocab_size": 96,
    "hidden_size": 32,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 32,
    # Large enough that what a layer remembers shows in the logits.
    "initializer_range": 0.15,
}
TWO_LAYERS = {"layer_types": ["linear_attention", "full_attention"], "num_hidden_layers": 2}
DENSE = {"intermediate_size": 32}
# With every expert chosen, rounding cannot change a token's route.
EXPERTS = {
    "num_experts": 2,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 16,
    "shared_expert_intermediate_size": 16,
}
VISION = {
    "depth": 1,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_heads": 2,
    "patch_size": 2,
    "out_hidden_size": 32,
    "num_position_embeddings": 16,
}


@pytest.fixture(autouse=True)
def torch_fallback(monkeypatch):
    use_torch_fallback(monkeypatch)


def use_torch_fallback(monkeypatch, folders=("qwen3_5", "qwen3_5_moe", "qwen3_next")):
    """Stock transformers would pick GPU kernels if those were installed."""
    for folder in folders:
        module = importlib.import_module(f"transformers.models.{folder}.modeling_{folder}")
        for name in KERNELS.keys() & vars(module):
            monkeypatch.setattr(module, name, find_function(getattr(module, name)))


@contextlib.contextmanager
def unread():
    """The host looks at no value, as in a graph. That is also the least it knows on a GPU."""
    with mock.patch.multiple(decoder, is_free_to_read=lambda _: False, is_tracing=lambda _: True):
        yield


@pytest.fixture(params=["read", "unread"])
def refusal(request):
    """Runs a test both ways. It gives the error with which values are refused."""
    with unread() if request.param == "unread" else contextlib.nullcontext():
        yield RuntimeError if request.param == "unread" else ValueError


def make_stock(family="dense", **changes):
    text = TEXT | (EXPERTS if "moe" in family else DENSE) | changes
    if family == "next":
        config = transformers.Qwen3NextConfig(**text, **EXPERTS)
    else:
        name = "Qwen3_5Moe" if "moe" in family else "Qwen3_5"
        text["rope_parameters"] = {"rope_type": "default", "mrope_section": [2, 1, 1]}
        if "vision" in family:
            config = getattr(transformers, f"{name}Config")(
                text_config=text,
                vision_config=VISION,
                image_token_id=IMAGE,
                video_token_id=VIDEO,
                vision_start_token_id=VISION_START,
            )
        else:
            config = getattr(transformers, f"{name}TextConfig")(**text)
    torch.manual_seed(0)
    auto = "AutoModelForImageTextToText" if "vision" in family else "AutoModelForCausalLM"
    model = getattr(transformers, auto).from_config(config)
    for name, parameter in model.named_parameters():
        # The initial decay is so fast that a state would hardly outlive a token.
        if name.endswith("A_log"):
            parameter.data = torch.linspace(-6, 0, len(parameter))
    return model


def make_pair(family="dense", **changes):
    """A stock model, and a patched copy."""
    stock = make_stock(family, **changes)
    return stock, gdnjit.patch_transformers(copy.deepcopy(stock))


def make_cache(model, kind="dynamic", room=40):
    if kind == "static":
        return transformers.StaticCache(model.config, max_cache_len=room)
    return transformers.DynamicCache(config=model.config) if kind else None


def make_samples(lengths=LENGTHS, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return [torch.randint(1, WORDS, (length,), generator=generator) for length in lengths]


def pack(samples, **options):
    """What the flattening collator gives, without labels."""
    collator = transformers.DataCollatorWithFlattening(**options)
    batch = collator([{"input_ids": sample} for sample in samples])
    del batch["labels"]
    return batch


def run_alone(model, samples):
    """The logits of all tokens, with each sample in a call of its own."""
    return torch.cat([model(sample[None], use_cache=False).logits[0] for sample in samples])


def run(model, batch, **options):
    return model(**batch, **options).logits.flatten(0, 1)


def differentiate(model, logits):
    """The logits, and each parameter's gradient for a fixed mix of them."""
    mix = torch.randn(logits.shape, generator=torch.Generator().manual_seed(1), device="cpu")
    model.zero_grad()
    # Small enough that no gradient overflows in f16.
    (logits.float() * mix.to(logits.device) / 64).sum().backward()
    gradients = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
    return {"logits": logits.detach(), **gradients}


def assert_close(got, want, limit=1e-4):
    if isinstance(want, torch.Tensor):
        got, want = {"logits": got}, {"logits": want}
    assert got.keys() == want.keys()
    errors = {name: relative_error(got[name].cpu(), want[name].cpu()) for name in want}
    beyond = {name: error for name, error in errors.items() if not error <= limit}
    assert not beyond, f"beyond {limit}: {beyond}"
