"""How each library is called. Whatever only rearranges inputs or results is left untimed."""

import contextlib
import importlib
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import ggml
import torch
from workloads import CONV_INPUTS, RULE_INPUTS, Tensors, Workload

import gdnjit


class Unavailable(Exception):
    """Says why a contender sits a workload out."""


@dataclass
class Call:
    run: Callable[[], Any]
    #: From what `run` gives to the results that are checked.
    read: Callable[[Any], Tensors] = lambda output: {"output": output}


Contender = Callable[[Workload, Tensors], Call]


def list_contenders(segments: Sequence[int], ggml_folder: Path | None) -> dict[str, Contender]:
    """The first is the one that the others are measured against."""
    return {
        "gdnjit": call_gdnjit,
        "gdnjit wgmma": partial(call_gdnjit, schedule="wgmma"),
        "gdnjit nondet": partial(call_gdnjit, deterministic=False),
        **{f"gdnjit segment={size}": partial(call_gdnjit, segment=size) for size in segments},
        "FLA": call_fla,
        "FlashQLA": call_flash_qla,
        "FlashInfer": call_flashinfer,
        "causal-conv1d": call_causal_conv1d,
        "transformers' fallback": call_fallback,
        "ggml": partial(call_ggml, folder=ggml_folder),
    }


def require(workload: Workload, device: str, *operations: str) -> None:
    if operations and workload.operation not in operations:
        raise Unavailable(f"has no {workload.operation}")
    if workload.device.type != device:
        raise Unavailable("needs a GPU" if device == "cuda" else "is a peer on the CPU")


def load(module: str, package: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise Unavailable(f"needs the package {package} ({error})") from None


def forward_or_backward(workload: Workload, inputs: Tensors, function: Callable[..., Any]) -> Call:
    """`function` gives the output. A backward is timed alone, on a graph that is kept."""
    names = CONV_INPUTS if workload.is_conv else RULE_INPUTS
    if "upstream" not in inputs:
        return Call(partial(function, *(inputs[name] for name in names)))
    variables = [inputs[name].detach().requires_grad_() for name in names]
    output = function(*variables)
    return Call(
        partial(torch.autograd.grad, output, variables, inputs["upstream"], retain_graph=True),
        lambda gradients: {f"d{name}": d for name, d in zip(names, gradients, strict=True)},
    )


def call_gdnjit(workload: Workload, inputs: Tensors, schedule: str = "", **options: Any) -> Call:
    if schedule:
        require(workload, "cuda")
        if torch.cuda.get_device_capability() != (9, 0):
            raise Unavailable("needs an sm_90a GPU")
    if "segment" in options and workload.operation not in ("forward", "backward"):
        raise Unavailable("has no segments")
    if workload.is_conv:
        name = "causal_conv1d"
        options |= {"activation": "silu", "cu_seqlens": inputs["cu_seqlens"]}
    elif workload.operation == "decode":
        name = "recurrent_gated_delta_rule"
        options |= {"initial_state": inputs["state"].clone(), "inplace_final_state": True}
        options |= {"state_v_first": True, "use_qk_l2norm_in_kernel": True}
    else:
        name = "chunk_gated_delta_rule"
        options |= {"cu_seqlens": inputs["cu_seqlens"], "use_qk_l2norm_in_kernel": True}
    route, suffix = (gdnjit.nondet, "") if "deterministic" in options else (gdnjit.det, "_det")
    entry = getattr(route, name + suffix)

    def function(*tensors: torch.Tensor) -> Any:
        with gdnjit.testing.use_schedule(schedule) if schedule else contextlib.nullcontext():
            return entry(*tensors, **options)[0]

    return forward_or_backward(workload, inputs, function)


def call_like_fla(workload: Workload, inputs: Tensors, entry: Any, **options: Any) -> Call:
    def function(q: Any, k: Any, v: Any, g: Any, beta: Any) -> Any:
        return entry(q, k, v, g=g, beta=beta, use_qk_l2norm_in_kernel=True, **options)[0]

    return forward_or_backward(workload, inputs, function)


def call_fla(workload: Workload, inputs: Tensors) -> Call:
    require(workload, "cuda")
    ops = load("fla.ops.gated_delta_rule", "fla-core")
    if workload.operation == "decode":
        options = {"initial_state": inputs["state"].mT.contiguous(), "output_final_state": True}
        return call_like_fla(workload, inputs, ops.fused_recurrent_gated_delta_rule, **options)
    edges = inputs["cu_seqlens"].long()
    if not workload.is_conv:
        return call_like_fla(workload, inputs, ops.chunk_gated_delta_rule, cu_seqlens=edges)
    conv = load("fla.modules.causal_conv1d", "fla-core").causal_conv1d
    return forward_or_backward(
        workload, inputs, lambda x, weight: conv(x, weight, activation="silu", cu_seqlens=edges)[0]
    )


def call_flash_qla(workload: Workload, inputs: Tensors) -> Call:
    require(workload, "cuda", "forward", "backward")
    entry = load("flash_qla", "flash-qla").chunk_gated_delta_rule
    return call_like_fla(workload, inputs, entry, cu_seqlens=inputs["cu_seqlens"])


def call_flashinfer(workload: Workload, inputs: Tensors) -> Call:
    require(workload, "cuda", "forward", "decode")
    q, k, v = (inputs[name] for name in "qkv")
    if workload.operation == "decode":
        step = load(
            "flashinfer.gdn_decode", "flashinfer-python"
        ).gated_delta_rule_decode_pretranspose
        state, bias = inputs["state"].clone(), torch.zeros_like(inputs["A_log"])
        return Call(
            lambda: step(q, k, v, state, inputs["A_log"], inputs["a"], bias, inputs["b"])[0]
        )
    prefill = load("flashinfer.gdn_prefill", "flashinfer-python").chunk_gated_delta_rule
    # It takes the decay itself, not its logarithm. The keys are normalised already.
    decay, beta, edges = (
        inputs["g"][0].exp(),
        inputs["beta"][0].float(),
        inputs["cu_seqlens"].long(),
    )
    return Call(
        partial(prefill, q[0], k[0], v[0], g=decay, beta=beta, cu_seqlens=edges),
        lambda output: {"output": output[None]},
    )


def call_causal_conv1d(workload: Workload, inputs: Tensors) -> Call:
    require(workload, "cuda", "conv", "conv-backward")
    conv = load("causal_conv1d", "causal-conv1d").causal_conv1d_fn
    numbers = torch.repeat_interleave(inputs["cu_seqlens"].diff()).int()[None]
    seq_idx = numbers if len(workload.lengths) > 1 else None
    return forward_or_backward(
        workload,
        inputs,
        lambda x, weight: conv(x.mT, weight, seq_idx=seq_idx, activation="silu").mT,
    )


def call_fallback(workload: Workload, inputs: Tensors) -> Call:
    require(workload, "cpu")
    module = load("transformers.models.qwen3_5.modeling_qwen3_5", "transformers")
    # The wrappers would pick GPU kernels if those were installed.
    conv, chunked, recurrent = map(
        inspect.unwrap,
        (
            module.causal_conv1d_fn,
            module.torch_chunk_gated_delta_rule,
            module.torch_recurrent_gated_delta_rule,
        ),
    )
    group = workload.heads[1] // workload.heads[0]

    def rule(q: Any, k: Any, v: Any, g: Any, beta: Any, state: Any = None) -> Any:
        q, k = (x.repeat_interleave(group, dim=2) if group > 1 else x for x in (q, k))
        entry = chunked if state is None else recurrent
        return entry(
            q,
            k,
            v,
            g,
            beta,
            initial_state=state,
            output_final_state=state is not None,
            use_qk_l2norm_in_kernel=True,
        )[0]

    def by_document(function: Callable[..., Any], *tensors: torch.Tensor) -> Any:
        """It knows no packing."""
        if len(set(workload.lengths)) == 1:
            rows = function(*(t[0].unflatten(0, (len(workload.lengths), -1)) for t in tensors))
            return rows.flatten(0, 1)[None]
        documents = zip(*(t.split(workload.lengths, dim=1) for t in tensors), strict=True)
        return torch.cat([function(*document) for document in documents], dim=1)

    def convolve(x: torch.Tensor, weight: torch.Tensor) -> Any:
        return by_document(lambda rows: conv(rows.mT, weight, activation="silu").mT, x)

    if workload.operation == "decode":
        state = inputs["state"].mT.contiguous()
        return forward_or_backward(workload, inputs, partial(rule, state=state))
    function: Callable[..., Any] = convolve if workload.is_conv else partial(by_document, rule)
    return forward_or_backward(workload, inputs, function)


def call_ggml(workload: Workload, inputs: Tensors, folder: Path | None) -> Call:
    if workload.is_conv:
        raise Unavailable("is timed on the delta rule only")
    require(workload, "cpu", "forward", "decode")
    try:
        graph = ggml.DeltaNetGraph(folder, inputs, workload.lengths)
    except OSError as error:
        raise Unavailable(str(error)) from None
    return Call(graph.compute, lambda _: {"output": graph.read_output()})
