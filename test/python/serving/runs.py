"""Runs vLLM with the plugin, and records what test_vllm.py judges. Usage: runs.py FOLDER RUN...

It needs vLLM's own packages, so it is a process of its own. Each run is a fork of it, which shares
the imports and nothing else.
"""

import collections
import dataclasses
import gc
import hashlib
import http.client
import json
import os
import socket
import subprocess
import sys
import time
import traceback
from functools import partial, reduce
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch
import transformers
import vllm
import vllm.entrypoints.common.cli_args
import vllm.v1.worker.cpu_worker
from safetensors.torch import load_file, save_file
from transformers import (
    KimiLinearForCausalLM,
    Qwen3_5ForConditionalGeneration,
    Qwen3NextForCausalLM,
)
from vllm import LLM
from vllm.forward_context import get_forward_context
from vllm.model_executor.models import registry
from vllm.model_executor.warmup.qwen_triton_warmup import qwen_triton_warmup
from vllm.platforms.cpu import CpuPlatform
from vllm.plugins import load_general_plugins
from vllm.v1.worker.gpu.cudagraph_utils import prepare_inputs_to_capture
from vllm.v1.worker.gpu.warmup import warmup_kernels

import _gdnjit_vllm
from gdnjit import det
from gdnjit._vllm import ARCHITECTURES, backend, layers, models
from gdnjit.testing import emulate

WORDS, DRAFTS, SIZE = 16, 3, 16
#: Prompts and answers have only these words, so many drafts are accepted and many rejected.
USED = [0, 1, 2]
SHARED = {
    "vocab_size": WORDS,
    "hidden_size": 32,
    "intermediate_size": 32,
    "initializer_range": 0.15,
}
QWEN = SHARED | {
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 2,
    "linear_key_head_dim": SIZE,
    "linear_value_head_dim": SIZE,
}
EXPERTS = {
    "num_experts": 2,
    "num_experts_per_tok": 1,
    "moe_intermediate_size": 32,
    "shared_expert_intermediate_size": 32,
    "mlp_only_layers": [0, 1],
}
VISION = {"depth": 1, "hidden_size": 16, "num_heads": 2, "out_hidden_size": 32}
# Only KDA layers: vLLM's MLA needs a GPU.
KIMI = SHARED | {
    "num_hidden_layers": 2,
    "first_k_dense_replace": 2,
    "linear_attn_config": {
        "kda_layers": [1, 2],
        "full_attn_layers": [],
        "num_heads": 2,
        "head_dim": SIZE,
        "short_conv_kernel_size": 4,
    },
    "pad_token_id": None,
    "bos_token_id": None,
    "eos_token_id": None,
    "model_max_length": 512,
}


def save_model(folder, family, **sizes):
    torch.manual_seed(0)
    if family == "qwen3_5":
        config = transformers.Qwen3_5Config(text_config=QWEN | sizes, vision_config=VISION)
        model = Qwen3_5ForConditionalGeneration(config)
    elif family == "qwen3_next":
        model = Qwen3NextForCausalLM(transformers.Qwen3NextConfig(**QWEN, **EXPERTS))
    else:
        model = KimiLinearForCausalLM(transformers.KimiLinearConfig(**KIMI))
    for name, parameter in model.named_parameters():
        if name.endswith("A_log"):
            parameter.data.uniform_(-3, -1)  # So that a wrong token is remembered.
        elif "conv1d" in name:
            parameter.data.normal_(0, 0.5)
        elif name.endswith(("linear_attn.norm.weight", "o_norm.weight")):
            parameter.data.uniform_(0.5, 1.5)
        elif "expert" in name:
            parameter.data.zero_()
        parameter.data = parameter.data.bfloat16().float()  # Both 16-bit types hold these.
    model.save_pretrained(folder / "model")
    weights = load_file(file := folder / "model/model.safetensors")
    if family == "qwen3_5":
        weights |= make_predictor(weights)
    # transformers saves Kimi's dense layers under the name of its experts.
    save_file({n.replace("block_sparse_moe", "mlp"): t.clone() for n, t in weights.items()}, file)
    return model.eval()


def make_predictor(weights):
    """MTP's weights, which transformers lacks. They borrow the attention layer's."""
    size, layer = SHARED["hidden_size"], "model.language_model.layers.1."
    own = {n.replace(layer, "layers.0."): t for n, t in weights.items() if n.startswith(layer)}
    for norm in ("norm", "pre_fc_norm_hidden", "pre_fc_norm_embedding"):
        own[f"{norm}.weight"] = torch.zeros(size)
    own["fc.weight"] = torch.eye(size).repeat(1, 2)
    return {f"mtp.{name}": tensor for name, tensor in own.items()}


class Witness:
    """Repeats each step of each layer as a training call on the whole sequence so far.

    It knows a sequence by the bytes of its page, so it follows the copies that vLLM makes.
    """

    def __init__(self, model):
        self.counts = collections.Counter()
        self._filters = [p.data for name, p in model.named_parameters() if "conv1d" in name]
        self._pasts, self._layers = {}, []

    def watch(self):
        extend = layers.Layer._extend

        def watched(layer, *tokens, **options):
            step = (get_forward_context().attn_metadata or {}).get(layer.prefix)
            rows = [] if step is None else self._list_rows(step)
            pasts = [self._recall(layer, *row) for row in rows]
            extend(layer, *tokens, **options)
            *inputs, out = tokens
            for (slot, _, own), past in zip(rows, pasts, strict=True):
                whole = [x[:, own] for x in inputs]
                whole = [torch.cat(p, 1) for p in zip(past, whole, strict=True)] if past else whole
                want = self._train(layer, *whole, **options)[:, own.start - own.stop :]
                self.counts["calls"] += 1
                self.counts["calls with other bits"] += not torch.equal(out[:, own], want)
                self._pasts[self._identify(layer, slot)] = [x.clone() for x in whole]

        return mock.patch.object(layers.Layer, "_extend", watched)

    def _list_rows(self, step):
        spans = [slice(*pair) for pair in pairwise(step.cu_seqlens.tolist())]
        rows = zip(step.slots.tolist(), step.positions.tolist(), spans, strict=True)
        rows = [row for row in rows if row[0] >= 0]
        is_long = [(position, own.stop - own.start > 1 + DRAFTS) for _, position, own in rows]
        self.counts["later pieces"] += sum(position > 0 and long for position, long in is_long)
        self.counts["mixed batches"] += len({long for _, long in is_long}) == 2
        return rows

    def _identify(self, layer, slot):
        return layer.prefix, hashlib.sha256(layer.kv_cache[0][1 + slot].numpy()).digest()

    def _recall(self, layer, slot, position, own):
        if position == 0:
            # A block may have held anything, and these bytes are NaN in every type.
            layer.kv_cache[0][1 + slot] = 255
            return None
        past = self._pasts[self._identify(layer, slot)]
        if position < past[0].shape[1]:
            self.counts["rollbacks"] += 1
            self.counts["prefixes cached with drafts"] += own.stop - own.start > 1 + DRAFTS
        return [x[:, :position] for x in past]

    def _train(self, layer, qkv, g, beta, **options):
        if layer not in self._layers:
            self._layers.append(layer)
        weight = self._filters[self._layers.index(layer)].flatten(1).to(layer.conv1d.weight.dtype)
        y, _ = det.causal_conv1d_det(qkv, weight, activation="silu")
        rule = det.chunk_kda_det if g.dim() == 4 else det.chunk_gated_delta_rule_det
        options |= {f"use_{n}_in_kernel": True for n in ("qk_l2norm", "beta_sigmoid", "gate")}
        options |= {"A_log": layer.A_log, "dt_bias": layer.dt_bias}
        return rule(*layer.page.split_heads(y), g, beta, **options)[0]


SETTINGS = {
    "dtype": "float16",
    "enforce_eager": True,
    "skip_tokenizer_init": True,
    "language_model_only": True,
    "enable_prefix_caching": False,
    "max_model_len": 256,
    "max_num_seqs": 4,
    "max_num_batched_tokens": 64,
    "max_logprobs": WORDS,
    "block_size": 32,
    "kv_cache_memory_bytes": 1 << 22,
    "compilation_config": {"custom_ops": ["none"]},
}
WISHES = {"temperature": 0, "logprobs": WORDS, "allowed_token_ids": USED, "ignore_eos": True}


def configure_drafts(drafts):
    lookup = {"prompt_lookup_min": 1, "prompt_lookup_max": 3}
    drafter = {"method": "ngram_gpu", "num_speculative_tokens": drafts} | lookup
    return {"speculative_config": drafter} if drafts else {}


def start(folder, family, drafts=0, **options):
    model = save_model(folder, family)
    settings = SETTINGS | configure_drafts(drafts) | options
    return model, LLM(str(folder / "model"), disable_log_stats=False, **settings)


def make_prompts(*lengths):
    generator = torch.Generator().manual_seed(1)
    return [torch.randint(len(USED), [n], generator=generator).tolist() for n in lengths]


@torch.no_grad()
def judge(model, ids, logprobs):
    """An answer, and how far the log-probabilities of its new tokens are from transformers'."""
    want = model(torch.tensor([ids[:-1]]), use_cache=False).logits[0, -len(logprobs) :]
    error = (torch.tensor(logprobs) - want.log_softmax(1)).abs().max().nan_to_num(torch.inf)
    return {"ids": ids, "logprobs": logprobs, "error": error.item()}


def sample(model, llm, prompts, tokens):
    wishes = vllm.SamplingParams(max_tokens=tokens, detokenize=False, **WISHES)
    answers = []
    for request in llm.generate([{"prompt_token_ids": p} for p in prompts], wishes, use_tqdm=False):
        (output,) = request.outputs
        logprobs = [[row[word].logprob for word in range(WORDS)] for row in output.logprobs]
        answer = judge(model, [*request.prompt_token_ids, *output.token_ids], logprobs)
        answers.append(answer | {"cached": request.num_cached_tokens})
    return answers


def serve(folder, family, drafts=0, **options):
    """Prompts of several steps beside short ones. With a prefix cache, their talks then go on."""
    model, llm = start(folder, family, drafts, **options)
    witness = Witness(model)
    with witness.watch():
        block = llm.llm_engine.vllm_config.cache_config.block_size
        # The third crosses a block's edge while it decodes, so drafts lie past that edge.
        answers = sample(model, llm, make_prompts(1, 100, block - 5), 12)
        if options.get("enable_prefix_caching"):
            turns = zip(answers[1:], make_prompts(9, 9), strict=True)
            answers += sample(model, llm, [old["ids"] + new for old, new in turns], 3)
    metrics = {m.name: getattr(m, "value", None) for m in llm.get_metrics()}
    result = {"answers": answers, "block": block, "preempted": metrics["vllm:num_preemptions"]}
    result["accepted"] = metrics.get("vllm:spec_decode_num_accepted_tokens")
    runner = llm.llm_engine.model_executor.driver_worker.worker.model_runner
    result["class"] = type(runner.get_model()).__bases__[-1].__module__
    result["scheduler"] = type(llm.llm_engine.engine_core.engine_core.scheduler).__name__
    return result | witness.counts


def serve_without_rollback(folder):
    """The control: each request goes on from the last token that its page has seen."""
    build, reached = backend.StepBuilder.build, {}

    def build_wrongly(*arguments, **options):
        step = build(*arguments, **options)
        for row, slot in enumerate(step.slots.tolist()):
            if step.positions[row] > 0:
                step.positions[row] = reached[slot]
            reached[slot] = int(step.positions[row] + step.cu_seqlens.diff()[row])
        return step

    with mock.patch.object(backend.StepBuilder, "build", build_wrongly):
        return {"answers": sample(*start(folder, "qwen3_5", DRAFTS), make_prompts(20), 8)}


def serve_invariantly(folder):
    with mock.patch.dict(os.environ, VLLM_BATCH_INVARIANT="1"):
        return serve(folder, "qwen3_5", DRAFTS, max_num_batched_tokens=40)


def serve_with_reordered_filters(folder):
    with mock.patch("torch.cpu._is_avx512_bf16_supported", lambda: True):
        return serve(folder, "qwen3_5", dtype="bfloat16")


def serve_as_on_cuda(folder):
    """vLLM's class for CUDA, with MTP, and a scheduler that runs ahead and lacks blocks."""
    name, configure = "Qwen3_5ForConditionalGeneration", CpuPlatform.check_and_update_config

    def schedule_ahead(_, config):
        configure(config)
        config.scheduler_config.async_scheduling = True

    ARCHITECTURES[name] = "vllm.models.qwen3_5.nvidia.model"
    delattr(models, name)
    options = {"speculative_config": {"method": "mtp", "num_speculative_tokens": DRAFTS}}
    options |= {"enable_prefix_caching": True, "max_model_len": 128, "num_gpu_blocks_override": 12}
    with mock.patch.object(CpuPlatform, "check_and_update_config", schedule_ahead):
        return serve(folder, "qwen3_5", **options)


def serve_emulated(folder, family):
    with emulate("sm_80"):
        return serve(folder, family, DRAFTS, enable_prefix_caching=True)


def ask_server(folder):
    """`vllm serve`, with its real processes and two tensor-parallel workers."""
    model = save_model(folder, "qwen3_5", linear_num_key_heads=2, linear_num_value_heads=4)
    settings = SETTINGS | configure_drafts(DRAFTS) | {"enable_prefix_caching": True}
    command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", "model"]
    command += ["--uds", "socket", "--tensor-parallel-size", "2", "--return-tokens-as-token-ids"]
    for name, value in settings.items():
        text = value if isinstance(value, str) else json.dumps(value)
        command += [f"--{name}"] if value is True else [f"--{name}", text]
    os.chdir(folder)  # A socket's path must be short.
    env = os.environ | {
        "VLLM_ENABLE_V1_MULTIPROCESSING": "1",
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    }
    server = subprocess.Popen(command, env=env)
    try:
        (prompt,) = make_prompts(100)
        wishes = WISHES | {"prompt": prompt, "max_tokens": 8, "return_token_ids": True}
        connection = http.client.HTTPConnection("localhost")
        connection.sock = socket.socket(socket.AF_UNIX)
        while connection.sock.connect_ex("socket"):
            assert server.poll() is None, "the server has ended"
            time.sleep(1)
        connection.request(
            "POST", "/v1/completions", json.dumps(wishes), {"Content-Type": "application/json"}
        )
        reply = json.load(connection.getresponse())
    finally:
        server.terminate()
        server.wait()
    assert "choices" in reply, reply
    (choice,) = reply["choices"]
    rows = choice["logprobs"]["top_logprobs"]
    logprobs = [[row[f"token_id:{word}"] for word in range(WORDS)] for row in rows]
    return {"answers": [judge(model, prompt + choice["token_ids"], logprobs)]}


def start_as_on_a_gpu(folder):
    """The GPU worker's dummy runs and warm-ups, then what a graph would see of real steps."""
    model, llm = start(folder, "qwen3_5", DRAFTS, max_num_seqs=2)
    worker = llm.llm_engine.model_executor.driver_worker.worker
    runner, build, steps = worker.model_runner, backend.StepBuilder.build, []
    runner._dummy_run(64, skip_attn=True, is_profile=True)
    runner._dummy_run(2 * (1 + DRAFTS), uniform_decode=True)
    qwen_triton_warmup(runner, runner.model_config)
    warmup_kernels(runner, worker.execute_model, worker.sample_tokens)
    parts = ["model_state", "input_buffers", "block_tables", "attn_groups", "kv_cache_config"]
    state = prepare_inputs_to_capture(2, 8, *(getattr(runner, part) for part in parts), True, 4)
    captured = [step for step in state.attn_metadata.values() if isinstance(step, backend.Step)]
    result = {"captured slots": [step.slots.tolist() for step in captured]}

    def build_twice(builder, common_prefix_len, common_attn_metadata, **options):
        batch = common_attn_metadata
        # Meta tensors have no values, so a builder that read any back would raise.
        fields = [(f.name, getattr(batch, f.name)) for f in dataclasses.fields(batch)]
        blind = {name: value.to("meta") for name, value in fields if torch.is_tensor(value)}
        twin = type(builder)(builder.kv_cache_spec, [], builder.vllm_config, torch.device("meta"))
        build(twin, 0, batch.replace(**blind))
        steps.append(build(builder, common_prefix_len, batch, **options))
        return steps[-1]

    with mock.patch.object(backend.StepBuilder, "build", build_twice):
        result["answers"] = sample(model, llm, make_prompts(5, 9), 4)
    for name, some in (("captured", captured), ("replayed", steps)):
        result[name] = sorted(
            {tensor.data_ptr() for step in some for tensor in vars(step).values()}
        )
    return result


def describe_refusals(folder):
    def describe(function, *arguments, **options):
        try:
            function(*arguments, **options)
        except (RuntimeError, ValueError) as error:
            return str(error)

    result = {}
    with mock.patch.object(vllm, "__version__", "0.37.0"):
        result["release"] = describe(_gdnjit_vllm.register)
    with mock.patch.object(models, "REPLACEMENTS", {}):
        result["layer"] = describe(start, folder, "qwen3_5")

    def configure():
        settings = {"skip_tokenizer_init": True, "language_model_only": True, "max_model_len": 64}
        return vllm.EngineArgs(str(folder / "model"), **settings).create_engine_config()

    drafter = SimpleNamespace(method="draft_model", draft_model_config=configure().model_config)
    for name, path, value in (
        ("replay", "cache_config.use_replayssm", True),
        ("connector", "kv_transfer_config", object()),
        ("drafter", "speculative_config", drafter),
        ("decode", "additional_config", {"decode_backend": "latency_specialized"}),
    ):
        *owners, field = path.split(".")
        config = configure()
        setattr(reduce(getattr, owners, config), field, value)
        result[name] = describe(models.Qwen3_5ForCausalLM, vllm_config=config)
    return result


CACHED = {"drafts": DRAFTS, "enable_prefix_caching": True}
RUNS = {
    "plain": partial(serve, family="qwen3_5"),
    "cached drafts": partial(serve, family="qwen3_5", **CACHED),
    "invariant drafts": serve_invariantly,
    "control": serve_without_rollback,
    # On a GPU too, vLLM compiles this model and not the others.
    "qwen3_next": partial(serve, family="qwen3_next", enforce_eager=False, **CACHED),
    "kimi": partial(serve, family="kimi", **CACHED),
    "bfloat16": serve_with_reordered_filters,
    "as on cuda": serve_as_on_cuda,
    "start-up": start_as_on_a_gpu,
    "refusals": describe_refusals,
    "server": ask_server,
    "emulated qwen3_5": partial(serve_emulated, family="qwen3_5"),
    "emulated kimi": partial(serve_emulated, family="kimi"),
}


def main(folder, *names):
    # vLLM would start a process, and import itself again, to ask each model class what it supports.
    registry._run_in_subprocess = lambda function: function()
    load_general_plugins()
    for architecture in ARCHITECTURES:
        getattr(models, architecture)
    gc.freeze()  # vLLM collects garbage many times as it starts.
    for name in names:
        if child := os.fork():
            os.waitpid(child, 0)
            continue
        own = Path(folder, name)
        own.mkdir(exist_ok=True)
        try:
            result = RUNS[name](own)
        except BaseException:
            result = {"failure": traceback.format_exc()}
        (own / "result.json").write_text(json.dumps(result))
        os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
