"""Whole models across real ranks, and gdnjit.training. A function with `group` runs on each."""

import contextlib
import copy
import json
import os
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import transformers
from harness import EXAMPLES, ROOT, assert_same_bits
from ranks import Ranks
from shards import scatter
from small_models import IMAGE, assert_close, make_samples, make_stock, pack, run_alone
from sweeps import sweep
from test_patch_families import CONFIGS
from test_patch_families import make_stock as make_family
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

import gdnjit
from gdnjit import det
from gdnjit._transformers.shard import Shard
from gdnjit.training import MfuCallback, _mfu, shard_batch, use_context_parallel

#: The second has more than three segments of 64.
LENGTHS = (2, 230, 1, 11, 40)
LAYOUTS = ("contiguous", "zigzag", "zigzag_per_document")


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    groups = {1: [3], 2: [1, 2], 3: [0, 2, 3], 4: [0, 1, 2, 3]}
    preload = ["transformers.models.qwen3_5.modeling_qwen3_5", "gdnjit.training"]
    with Ranks(tmp_path_factory.mktemp("models"), groups, preload=preload) as processes:
        yield processes


def collate(samples):
    return transformers.DataCollatorWithFlattening()([{"input_ids": s} for s in samples])


def get_gradients(model):
    return {name: p.grad for name, p in model.named_parameters() if p.requires_grad}


def make_model(family):
    """If every expert were chosen, the routers' loss would be a constant."""
    if family != "moe":
        return make_stock(family, use_cache=False)
    options = {"num_experts": 4, "output_router_logits": True, "router_aux_loss_coef": 1.0}
    return make_stock(family, use_cache=False, **options)


def train_on_shards(group, family, lengths, checkpointing, options):
    """The ranks' mean loss and gradients must be those of one device."""
    with pytest.MonkeyPatch.context() as patch:
        whole = make_family(patch, family) if family in CONFIGS else make_model(family)
    gdnjit.patch_transformers(whole).train()
    model, batch = copy.deepcopy(whole), collate(make_samples(lengths))
    if lengths == (2,):  # The first token's loss alone would give the keys no gradient.
        batch["shift_labels"] = batch["input_ids"]
    if checkpointing is not None:
        model.gradient_checkpointing_enable({"use_reentrant": checkpointing})
    want = whole(**batch, use_cache=False)
    shard = shard_batch(batch, group, **options)
    got, rows = model(**shard), shard["cp_context"].token_indices
    (want.loss + got.loss).backward()
    torch.testing.assert_close(got.logits, want.logits[:, rows], rtol=1e-4, atol=1e-4)
    means = {"loss": got.loss.detach()} | get_gradients(model)
    for tensor in means.values():
        dist.all_reduce(tensor.div_(group.size()), group=group)
    assert_close(means, {"loss": want.loss.detach()} | get_gradients(whole))
    return len(rows)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("size", [1, 2, 3])
def test_a_models_logits_and_gradients_are_those_of_one_device(ranks, size, layout):
    for segment in (64, None):
        options = {"layout": layout, "segment": segment}
        assert all(ranks.run(size, train_on_shards, "dense", LENGTHS, None, options))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_rank_without_a_token(ranks, layout):
    assert 0 in ranks.run(3, train_on_shards, "dense", (2,), None, {"layout": layout})


@pytest.mark.parametrize("family", ["lara_mini", "kimi_linear"])
def test_windows_and_latent_attention_beside_kda(ranks, family):
    options = {"layout": "zigzag_per_document", "segment": 64}
    ranks.run(2, train_on_shards, family, LENGTHS, None, options)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_and_the_routers_loss(ranks, reentrant):
    options = {"layout": "contiguous", "segment": 64, "align": True}
    # Reentrant checkpointing records the router's logits without their gradients.
    family = "dense" if reentrant else "moe"
    assert ranks.run(3, train_on_shards, family, (100,), reentrant, options) == [64, 0, 36]


def multiply_by_rows(x, weight, bias):
    return torch.stack([torch.mv(weight, row.clone()) for row in x[0]])[None]


def compare_linear_layers(group, layout, segment):
    """With the plain calls, on the inputs that each kernel has had on all ranks."""
    edges, samples = [0, 2, 232, 233, 244, 284], make_samples(LENGTHS)
    fragments = scatter(284, group.size()) if layout == "explicit" else None
    part = det.partition_det_kcp(edges, group.size(), layout, segment, fragments=fragments)
    ctx, calls = det.build_context_det_kcp(part, group, group.rank(), "cpu"), []
    order = torch.cat([part.token_indices(rank) for rank in range(group.size())]).argsort()

    def join(tensor):
        parts = [None] * group.size()
        dist.all_gather_object(parts, tensor[:, : ctx.num_tokens].clone(), group)
        return torch.cat(parts, 1)[:, order]

    def watch(name):
        method = getattr(Shard, name)

        def call(*arguments, **options):
            output = method(*arguments, **options)
            calls.append((name, arguments[1:], options, output[0]))
            return output

        return mock.patch.object(Shard, name, call)

    stock = make_stock()
    model = gdnjit.patch_transformers(copy.deepcopy(stock))
    shard = {name: rows[:, ctx.token_indices] for name, rows in pack(samples).items()}
    with torch.no_grad():
        assert_close(join(model(**shard, cp_context=ctx).logits)[0], run_alone(stock, samples))
        with watch("convolve"), watch("apply_rule"):
            model(**shard, cp_context=ctx)
    assert len(calls) == 4
    whole = {"cu_seqlens": torch.tensor(edges)}
    for name, arguments, options, output in calls:
        if name == "convolve":
            want, _ = det.causal_conv1d_det(join(arguments[0]), **options, **whole)
        else:
            options = arguments[1] | whole | ({"segment": segment} if segment else {})
            want, _ = det.chunk_gated_delta_rule_det(*map(join, arguments[0]), **options)
        assert_same_bits(join(output), want)

    # The whole layer too, where torch's products do not depend on the number of rows.
    layer, x = model.model.layers[0].linear_attn, torch.randn(1, 284, 32)
    alone = det.build_context_det_kcp(
        det.partition_det_kcp(edges, 1, segment=segment), None, 0, "cpu"
    )
    with torch.no_grad(), mock.patch.object(torch.nn.functional, "linear", multiply_by_rows):
        got = layer(x[:, ctx.token_indices], cp_context=ctx)
        assert_same_bits(got, layer(x, cp_context=alone)[:, ctx.token_indices])


@pytest.mark.parametrize("segment", [64, None])
@pytest.mark.parametrize(("size", "layout"), [(1, "zigzag"), (2, "zigzag"), (3, "explicit")])
def test_the_linear_layers_have_the_bits_of_one_device(ranks, size, layout, segment):
    ranks.run(size, compare_linear_layers, layout, segment)


def mix_up(group, fault):
    samples = make_samples((40,), seed=group.rank() * (fault == "batch"))
    shard = shard_batch(collate(samples), group)
    kinds = ["full_attention", "full_attention", "linear_attention"]
    model = gdnjit.patch_transformers(make_stock(layer_types=kinds))
    layers = model.model.layers
    layers[0], layers[1] = layers[group.rank()], layers[1 - group.rank()]
    model(**shard)


@pytest.mark.parametrize(
    ("fault", "message"), [("batch", "'batch' differs"), ("layers", "is at a call with another")]
)
def test_ranks_with_other_batches_or_layers_fail(ranks, fault, message):
    assert all(message in str(e) for e in ranks.run(2, mix_up, fault, must_succeed=False))


@contextlib.contextmanager
def launched(group):
    """As under torchrun."""
    names = {"RANK": group.rank(), "LOCAL_RANK": group.rank(), "WORLD_SIZE": group.size()}
    names |= {"LOCAL_WORLD_SIZE": group.size(), "OMP_NUM_THREADS": 1, "MASTER_ADDR": "127.0.0.1"}
    with mock.patch.dict(os.environ, {name: str(value) for name, value in names.items()}):
        yield


def finetune(group, *arguments):
    example = runpy.run_path(str(EXAMPLES / "finetune_qwen35.py"))
    sys.argv[1:] = ["--steps=3", "--tokens=200", "--device=cpu", "--split=2", *map(str, arguments)]
    with launched(group):
        options = example["parse_options"]()
    try:
        example["run"](options, example["make_mesh"](options))
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("options", [[], ["--fsdp", "--checkpointing"]], ids=["DDP", "FSDP2"])
@sweep(options=[[]])  # The split trainer has DDP too.
def test_the_example_on_two_by_two_ranks(ranks, tmp_path, options):
    log, text = tmp_path / "log.jsonl", tmp_path / "text.txt"
    text.write_text("\n\n".join("word " * count for count in (30, 3, 7, 22, 1, 12)))
    ranks.run(
        4, finetune, "--compare", "--text", text, "--log", log, "--output", tmp_path, *options
    )
    records = list(map(json.loads, log.read_text().splitlines()))
    assert records[-1]["loss"] < records[0]["loss"] - 0.1
    for record in records:
        assert record["loss"] == pytest.approx(record["stock_loss"], abs=1e-4)
    _, report = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path, output_loading_info=True
    )
    assert not any(report.values())


def train_in_bf16(group):
    """FSDP casts a call's arguments, and copies the context to do so."""
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "context"))
    model, batch = gdnjit.patch_transformers(make_stock()), collate(make_samples(LENGTHS))
    want = model(**batch, use_cache=False).loss.item()
    for module in (*model.model.layers, model):
        fully_shard(module, mesh=mesh, mp_policy=MixedPrecisionPolicy(torch.bfloat16))
    loss = model(**shard_batch(batch, mesh.get_group("context"))).loss
    loss.backward()
    dist.all_reduce(loss := loss.detach() / 4)
    assert loss.item() == pytest.approx(want, rel=1e-2)


@sweep
def test_hybrid_sharding_with_mixed_precision(ranks):
    ranks.run(4, train_in_bf16)


class MeanTrainer(transformers.Trainer):
    """As many do, it has no use for the count of labels."""

    def compute_loss(self, model, inputs, **_):
        return model(**inputs).loss


def make_trainer(model, folder, samples, callbacks=None, kind=transformers.Trainer, **changes):
    options = {"max_steps": 2, "logging_steps": 1, "optim": "sgd", "learning_rate": 0.5}
    options |= {"use_cpu": True, "save_strategy": "no", "disable_tqdm": True, "max_grad_norm": 0}
    return kind(
        model,
        transformers.TrainingArguments(folder, **options | changes),
        train_dataset=[{"input_ids": sample} for sample in samples],
        data_collator=transformers.DataCollatorWithFlattening(),
        callbacks=callbacks,
    )


@contextlib.contextmanager
def fake_clock():
    """Time passes only between the start and the end of a step, which takes a second."""
    clock = SimpleNamespace(now=0)

    class Ticks(transformers.TrainerCallback):
        def on_step_begin(self, *_, **__):
            clock.now += 1

    with mock.patch.object(_mfu, "time", SimpleNamespace(perf_counter=lambda: clock.now)):
        yield Ticks()


def collate_with_few_labels(rows):
    batch = transformers.DataCollatorWithFlattening()(rows)
    if batch["labels"].numel() % 3 == 0:
        batch["labels"].fill_(-100)
    return batch


def load_sharded(model, folder):
    """accelerate's FSDP needs GPUs, but that of transformers does not."""
    model.save_pretrained(folder)
    dist.barrier()
    plan = transformers.distributed.DistributedConfig(fsdp_size=4)
    return transformers.AutoModelForCausalLM.from_pretrained(folder, distributed_config=plan)


def train_with_trainer(group, folder, family, options, is_sharded=False):
    lengths = [5 + 23 * n % 61 for n in range(32)]
    samples, outcomes = make_samples(lengths), []
    options = options | {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2}
    for is_split in (False, True):
        model = gdnjit.patch_transformers(make_model(family))
        with launched(group), fake_clock() as ticks:
            if is_split and is_sharded:
                model = load_sharded(model, folder)
            callbacks = [MfuCallback(peak_tflops=2.0), ticks]
            trainer = make_trainer(model, folder, samples, callbacks, **options)
            if family == "moe":
                trainer.data_collator = collate_with_few_labels
            if is_split:
                # This leaves one rank all of a short batch, and the other nothing.
                use_context_parallel(trainer, 2, layout="contiguous", segment=64, align=True)
            result = trainer.train()
        work = gdnjit.flops(model.config, lengths)["training_total"]
        assert result.metrics["train_tflops_per_gpu"] == pytest.approx(
            work / 2 / 4 / 1e12, rel=1e-9, abs=0
        )
        assert result.metrics["train_mfu"] == result.metrics["train_tflops_per_gpu"] / 2
        start = make_model(family).state_dict()
        end = get_model_state_dict(model, options=StateDictOptions(full_state_dict=True))
        trained = (name for name, t in start.items() if t.dim() > 1 and "visual" not in name)
        steps = {name: end[name] - start[name] for name in trained}
        outcomes.append(steps | {"loss": torch.tensor(result.training_loss)})
    assert_close(*outcomes, limit=1e-3)


TRAINERS = {
    "router": ("moe", {}),
    "own loss": ("dense", {"kind": MeanTrainer}),
    # Trainer counts no labels for the class of Qwen3.5's published checkpoints.
    "no count": ("vision", {"kind": MeanTrainer, "ddp_find_unused_parameters": True}),
    "a count for each rank": ("dense", {"average_tokens_across_devices": False}),
    "FSDP2": ("dense", {}, True),
}


@pytest.mark.parametrize("case", TRAINERS)
@sweep(case=["a count for each rank", "FSDP2"])
def test_a_split_trainer_makes_the_updates_of_a_plain_one(ranks, tmp_path, case):
    ranks.run(4, train_with_trainer, tmp_path, *TRAINERS[case])


def test_trainers_that_cannot_be_split_stay_as_they_are(tmp_path):
    model = make_stock("next")
    tagger = transformers.AutoModelForTokenClassification.from_config(model.config)
    for trained, changes, ranks, message in [
        (model, {}, 2, "'ranks' must divide the 1 ranks"),
        (model, {"label_smoothing_factor": 0.1}, 1, "'trainer' smooths labels"),
        (model, {"neftune_noise_alpha": 5}, 1, "'trainer' has NEFTune"),
        (tagger, {}, 1, "'trainer' has a model that does not predict"),
    ]:
        trainer = make_trainer(trained, tmp_path, make_samples(), **changes)
        with pytest.raises(ValueError, match=message):
            use_context_parallel(trainer, ranks)
        assert "gdnjit" not in repr(trainer.model)
        assert "training_step" not in vars(trainer)


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_a_loss_that_shifts_a_shards_labels_is_refused(tmp_path, reduction):
    class ShiftingTrainer(transformers.Trainer):
        def compute_loss(self, model, inputs, **_):
            logits, labels = model(**inputs).logits[0, :-1], inputs["labels"][0, 1:]
            return torch.nn.functional.cross_entropy(logits, labels, reduction=reduction)

    trainer = make_trainer(make_stock(), tmp_path, make_samples(), kind=ShiftingTrainer)
    with pytest.raises(ValueError, match="must read 'shift_labels'"):
        use_context_parallel(trainer).train()
    assert trainer.state.global_step == 0


def test_the_callback_counts_padded_rows_images_and_frozen_parts_for_every_logger(tmp_path):
    model, seen = make_stock("vision"), []
    model.model.visual.requires_grad_(False).merger.requires_grad_(True)
    ids = torch.tensor([[5, IMAGE, IMAGE, 6, 7, 8], [5, 6, 7, 0, 0, 0]])
    batch = {"input_ids": ids, "labels": ids, "attention_mask": (ids > 0).long()}
    batch |= {"mm_token_type_ids": (ids == IMAGE).int(), "pixel_values": torch.randn(8, 24)}
    batch |= {"image_grid_thw": torch.tensor([[1, 2, 4]])}

    class Logger(transformers.TrainerCallback):
        def on_log(self, *_, logs, **__):
            seen.append(dict(logs))

    with fake_clock() as ticks:
        callbacks = [Logger(), MfuCallback("H100"), ticks]
        trainer = make_trainer(model, tmp_path, make_samples(), callbacks, eval_steps=1)
        trainer.data_collator, trainer.eval_dataset = lambda _: batch, trainer.train_dataset
        trainer.args.eval_strategy = "steps"
        trainer.train()
    want = gdnjit.flops(model.config, [6, 3], [(4, 8)], freeze="vision", step_time=1, gpu="H100")
    assert want["training"]["vision_linear"] > 0
    assert any("eval_loss" in logs for logs in seen)
    for history in (seen, trainer.state.log_history):
        rates = [(logs["tflops_per_gpu"], logs["mfu"]) for logs in history if "loss" in logs]
        assert rates == [pytest.approx((want["tflops_per_gpu"], want["mfu"]), rel=1e-9, abs=0)] * 2
    assert not model._forward_pre_hooks


def test_the_callback_counts_the_head_that_trains_and_not_the_checkpoints(tmp_path):
    make_stock("next", use_cache=False).save_pretrained(tmp_path)
    model = transformers.AutoModelForTokenClassification.from_pretrained(tmp_path)
    assert model.config.architectures == ["Qwen3NextForCausalLM"]
    with fake_clock() as ticks:
        trainer = make_trainer(model, tmp_path, make_samples([9]), [MfuCallback(), ticks])
        ids = torch.ones(1, 9, dtype=torch.long)
        trainer.data_collator = lambda _: {"input_ids": ids, "labels": ids}
        rate = trainer.train().metrics["train_tflops_per_gpu"]
    model.config.architectures = [type(model).__name__]
    want = gdnjit.flops(model.config, [9], step_time=1)["tflops_per_gpu"]
    assert rate == pytest.approx(want, rel=1e-9, abs=0)


def test_the_callback_finds_lora_and_refuses_before_the_first_step(tmp_path):
    peft = pytest.importorskip("peft")
    model = peft.get_peft_model(make_stock(), peft.LoraConfig(r=1, target_modules=["out_proj"]))
    assert sorted(_mfu._find_frozen(model)) == ["language.layers", "language.logits"]
    trainer = make_trainer(model, tmp_path, make_samples(), [MfuCallback("abacus")])
    with pytest.raises(ValueError, match="'abacus' is not among the known ones"):
        trainer.train()
    assert trainer.state.global_step == 0


def test_trls_sft_trainer_runs_packed_with_the_callback_and_split(tmp_path):
    if not (ROOT / ".venv/trl/trl").is_dir():
        pytest.skip("scripts/test.sh has not put TRL into .venv/trl")
    paths = [ROOT / ".venv/trl", ROOT / "test/python", os.environ.get("PYTHONPATH")]
    changes = {"PYTHONPATH": os.pathsep.join(str(path) for path in paths if path)}
    changes |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HOME": str(tmp_path)}
    command = [sys.executable, Path(__file__).with_name("train_with_trl.py"), tmp_path]
    result = subprocess.run(command, env=os.environ | changes, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
