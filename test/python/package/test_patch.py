"""The patch stays on its model, whatever is done to that, and reaches no other."""

import copy
import io
import subprocess
import sys

import pytest
import torch
import transformers
from harness import assert_same_bits
from small_models import (
    TWO_LAYERS,
    assert_close,
    differentiate,
    make_pair,
    make_samples,
    make_stock,
    pack,
    run,
    run_alone,
    torch_fallback,  # noqa: F401
)

import gdnjit

SAMPLES = make_samples()
BATCH = pack(SAMPLES) | {"use_cache": False}


def assert_keeps_samples_apart(model):
    with torch.no_grad():
        assert_close(run(model, BATCH), run_alone(make_stock(), SAMPLES))


@torch.no_grad()
def test_it_is_for_one_model_and_can_be_undone():
    model, other = make_stock(), make_stock()
    before, classes = run(model, BATCH), [type(module) for module in model.modules()]
    assert gdnjit.patch_transformers(gdnjit.patch_transformers(model)) is model
    assert_keeps_samples_apart(model)
    assert "patched by gdnjit" in repr(model)
    assert model.state_dict().keys() == other.state_dict().keys()
    assert_same_bits(run(other, BATCH), before)
    assert gdnjit.unpatch_transformers(model) is model
    assert [type(module) for module in model.modules()] == classes
    assert_same_bits(run(gdnjit.unpatch_transformers(model), BATCH), before)


def test_a_copy_is_patched_and_has_its_own_weights():
    _, patched = make_pair()
    twin = copy.deepcopy(patched).double().to(torch.float32)
    for parameter in gdnjit.unpatch_transformers(patched).parameters():
        parameter.data.zero_()
    assert_keeps_samples_apart(twin)


def test_a_pickle_is_patched(monkeypatch):
    want = run_alone(make_stock(), SAMPLES)
    monkeypatch.undo()  # A layer's pickle may name the functions that the fallback replaces.
    file = io.BytesIO()
    torch.save(make_pair()[1], file)
    file.seek(0)
    assert_close(run(torch.load(file, weights_only=False), BATCH).detach(), want.detach())


@pytest.mark.parametrize("part", ["", "model"])
def test_checkpoints_are_stock(part, tmp_path):
    for name, model in zip(("stock", "patched"), make_pair(), strict=True):
        model.get_submodule(part).save_pretrained(tmp_path / name)
    for file in ("config.json", "model.safetensors"):
        stock, patched = (tmp_path / name / file for name in ("stock", "patched"))
        assert patched.read_bytes() == stock.read_bytes()


@torch.no_grad()
def test_hidden_states_are_still_recorded():
    stock, patched = make_pair()
    got, want = (m(SAMPLES[1][None], output_hidden_states=True) for m in (patched, stock))
    assert len(got.hidden_states) == 4
    assert_close(torch.stack(got.hidden_states), torch.stack(want.hidden_states))


@torch.no_grad()
def test_a_layer_alone_follows_its_keywords():
    stock, patched = (model.model.layers[0].linear_attn for model in make_pair(hidden_act="gelu"))
    x = torch.randn(1, 12, 32)
    want = torch.cat([stock(part) for part in x.split([5, 7], 1)], 1)
    assert_close(patched(x, cu_seq_lens_q=torch.tensor([0, 5, 12])), want)
    assert_close(patched(x, seq_idx=torch.tensor([[0] * 5 + [1] * 7])), want)
    assert_close(patched(x, None, torch.tensor([[1] * 5 + [2] * 7])), want)


@pytest.mark.parametrize("mask", [None, torch.ones(1, 1, 12, 12).tril().bool()], ids=["", "4D"])
@pytest.mark.parametrize("index", [0, 1], ids=["linear", "full"])
@torch.no_grad()
def test_a_block_alone_follows_its_positions(index, mask):
    stock, patched = (model.model for model in make_pair())

    def call(model, x, positions, mask=None):
        rotation = model.rotary_emb(x, positions.expand(3, 1, -1))
        return model.layers[index](x, rotation, mask, positions[None])

    x, positions = torch.randn(1, 12, 32), [torch.arange(5), torch.arange(7)]
    want = torch.cat(list(map(call, [stock] * 2, x.split([5, 7], 1), positions)), 1)
    assert_close(call(patched, x, torch.cat(positions), mask), want)
    mixed = call(gdnjit.unpatch_transformers(patched), x, torch.cat(positions))
    assert_same_bits(mixed, call(stock, x, torch.cat(positions)))


@torch.no_grad()
def test_a_nan_stays_in_one_of_many_samples_in_a_graph():
    layer = make_pair()[1].model.layers[0].linear_attn
    x, positions = torch.randn(1, 180, 32), torch.arange(180)[None] % 3
    clean = layer(x, position_ids=positions).view(60, -1)
    x[0, 121] = torch.nan
    got = torch.compile(layer, backend="eager", fullgraph=True)(x, position_ids=positions)
    assert (got.view(60, -1) != clean).any(1).nonzero().tolist() == [[40]]


@pytest.mark.parametrize("patch_first", [True, False])
def test_lora(patch_first):
    peft = pytest.importorskip("peft")

    def adapt(model):
        torch.manual_seed(1)
        targets = ["in_proj_qkv", "in_proj_z", "in_proj_a", "in_proj_b", "out_proj"]
        config = peft.LoraConfig(r=2, lora_alpha=1, target_modules=targets, init_lora_weights=False)
        return peft.get_peft_model(model, config)

    stock = adapt(make_stock())
    if patch_first:
        patched = adapt(gdnjit.patch_transformers(make_stock()))
    else:
        patched = gdnjit.patch_transformers(adapt(make_stock()))
    want = differentiate(stock, run_alone(stock, SAMPLES))
    assert len(want) == 1 + 2 * 5 * 2
    assert_close(differentiate(patched, run(patched, BATCH)), want)


@pytest.mark.parametrize("patch_first", [True, False])
@torch.no_grad()
def test_offloading_by_accelerate(patch_first):
    accelerate = pytest.importorskip("accelerate")
    model = make_stock()
    before = run(model, BATCH)
    if patch_first:
        gdnjit.patch_transformers(model)
    accelerate.cpu_offload(model, execution_device="cpu")
    assert_keeps_samples_apart(gdnjit.patch_transformers(model))
    assert model.model.layers[0].linear_attn.conv1d.weight.is_meta
    assert_same_bits(run(gdnjit.unpatch_transformers(model), BATCH), before)
    accelerate.hooks.remove_hook_from_module(model, recurse=True)
    assert_keeps_samples_apart(gdnjit.patch_transformers(model))


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_recomputed_forward_sees_its_own_batch(reentrant):
    _, patched = make_pair()
    want = differentiate(patched, run(patched.train(), BATCH))
    patched.gradient_checkpointing_enable({"use_reentrant": reentrant})
    calls = []
    patched.model.layers[0].linear_attn.register_forward_pre_hook(lambda *_: calls.append(1))
    logits = run(patched, pack(SAMPLES))
    run(patched, pack(SAMPLES[::-1]))
    got = differentiate(patched, logits)
    assert len(calls) == 3
    for name in want:
        assert_same_bits(got[name], want[name])


def test_one_compiled_graph_serves_every_packing():
    stock, patched = make_pair(**TWO_LAYERS)
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    compiled = torch.compile(patched, backend=backend, fullgraph=True)
    for lengths in [(2, 70, 8), (80,), (1,) * 8 + (72,)]:
        samples = make_samples(lengths)
        want = differentiate(stock, run_alone(stock, samples))
        assert_close(differentiate(patched, run(compiled, pack(samples))), want)
    assert len(graphs) == 1
    assert "chunk_gated_delta_rule_det" in graphs[0].code


@torch.no_grad()
def test_a_graph_with_dynamic_sizes():
    stock, patched = make_pair(**TWO_LAYERS)
    torch._dynamo.reset()
    compiled = torch.compile(patched, backend="eager", fullgraph=True, dynamic=True)
    for lengths in [(2, 70, 68), (90, 5, 1, 104)]:
        samples = make_samples(lengths)
        with torch._dynamo.config.patch(error_on_recompile=True):
            got = run(compiled, pack(samples, return_flash_attn_kwargs=True))
        assert_close(got, run_alone(stock, samples))


def test_trainer_with_the_flattening_collator(tmp_path):
    pytest.importorskip("accelerate")
    stock, patched = make_pair()
    samples = make_samples((9, 70, 4))
    arguments = transformers.TrainingArguments(
        tmp_path, per_device_train_batch_size=3, max_steps=1, use_cpu=True, save_strategy="no"
    )
    trainer = transformers.Trainer(
        patched,
        arguments,
        train_dataset=[{"input_ids": sample} for sample in samples],
        data_collator=transformers.DataCollatorWithFlattening(),
    )
    total = sum(stock(s[None], labels=s[None]).loss.item() * (len(s) - 1) for s in samples)
    assert trainer.train().training_loss == pytest.approx(total / 80, rel=1e-5)


def test_other_models_are_refused():
    with pytest.raises(TypeError, match="'model' must be a torch.nn.Module, but is str"):  # noqa: RUF043
        gdnjit.patch_transformers("Qwen/Qwen3.5-0.8B")
    without = make_stock(layer_types=["full_attention"], num_hidden_layers=1)
    for model in (torch.nn.Linear(2, 2), without):
        with pytest.raises(ValueError, match=f"{type(model).__name__} with no linear-attention"):
            gdnjit.patch_transformers(model)


def test_a_foreign_forward_is_refused_and_nothing_changes():
    model = make_stock()
    layer = model.model.layers[2].linear_attn
    layer.forward = lambda x, **_: x
    with pytest.raises(ValueError, match="whose forward was replaced"):
        gdnjit.patch_transformers(model)
    layer.__class__ = type("Custom", (type(layer),), {"forward": vars(layer).pop("forward")})
    with pytest.raises(ValueError, match="Custom that overrides the forward"):
        gdnjit.patch_transformers(model)
    assert "gdnjit" not in repr(model)


def test_blocks_without_their_text_model_are_refused():
    """They would mix the samples that positions or a mask mark."""
    with pytest.raises(ValueError, match="DecoderLayer without its text model"):
        gdnjit.patch_transformers(make_stock().model.layers)


def test_gdnjit_does_not_import_transformers():
    script = "import sys, gdnjit; sys.exit('transformers' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
