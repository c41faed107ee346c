"""How each library is called. Whatever only rearranges inputs or results is left untimed."""

import contextlib
import importlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import ggml
import onnx_runtime
import torch
from workloads import CONV_INPUTS, RULE_INPUTS, Tensors, Workload

import gdnjit
from gdnjit._transformers.rebinding import find_function


class Unavailable(Exception):
    """Says why a contender sits a workload out."""


@dataclass
class Call:
    run: Callable[[], Any]
    #: From what `run` gives to the results that are checked.
    read: Callable[[Any], Tensors] = lambda output: {"output": output}


Contender = Callable[[Workload, Tensors], Call]


def list_contenders(
    segments: Sequence[int | None], ggml_folder: Path | None
) -> dict[str, Contender]:
    """The first is the one that the others are measured against."""
    schedules: dict[str, str | None] = {"": None, " wgmma": "wgmma"}
    variants: dict[str, dict[str, Any]] = {"": {}, " nondet": {"deterministic": False}}
    variants |= {f" segment={size}": {"segment": size} for size in segments}
    return {
        f"gdnjit{first}{second}": partial(call_gdnjit, schedule=schedule, **options)
        for first, schedule in schedules.items()
        for second, options in variants.items()
    } | {
        "FLA": call_fla,
        "FLA unguarded": call_fla_unguarded,
        "FlashQLA": call_flash_qla,
        "FlashInfer": call_flashinfer,
        "causal-conv1d": call_causal_conv1d,
        "transformers' fallback": call_fallback,
        "ggml": partial(call_ggml, folder=ggml_folder),
        "ONNX Runtime": call_onnx_runtime,
    }


def require(workload: Workload, device: str, *operations: str) -> None:
    if operations and workload.operation not in operations:
        raise Unavailable(f"has no {workload.operation}")
    if workload.device.type != device or workload.emulated:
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


def is_hopper(workload: Workload) -> bool:
    if workload.device.type == "cuda":
        return bool(torch.cuda.get_device_capability() == (9, 0))
    return workload.emulated == "sm_90a"


def call_gdnjit(
    workload: Workload, inputs: Tensors, schedule: str | None = None, **options: Any
) -> Call:
    if schedule and not is_hopper(workload):
        raise Unavailable("needs an sm_90a GPU")
    if schedule and workload.operation not in ("forward", "backward"):
        raise Unavailable("has the default's kernels for this")
    if "segment" in options and workload.operation not in ("forward", "backward"):
        raise Unavailable("is timed on the plain delta rule only")
    if workload.is_conv:
        name = "causal_conv1d"
        options |= {"activation": "silu", "cu_seqlens": inputs["cu_seqlens"]}
    elif workload.operation == "decode":
        name = "recurrent_gated_delta_rule"
        options |= {"initial_state": inputs["state"].clone(), "inplace_final_state": True}
        options |= {"state_v_first": True, "use_qk_l2norm_in_kernel": True}
    else:
        name = "chunk_kda" if workload.is_kda else "chunk_gated_delta_rule"
        options |= {"cu_seqlens": inputs["cu_seqlens"], "use_qk_l2norm_in_kernel": True}
    route, suffix = (gdnjit.nondet, "") if "deterministic" in options else (gdnjit.det, "_det")
    entry = getattr(route, name + suffix)

    place: Callable[[], Any] = contextlib.nullcontext
    if workload.emulated:
        place = partial(gdnjit.testing.emulate, workload.emulated, schedule)
    elif schedule:
        place = partial(gdnjit.testing.use_schedule, schedule)

    def function(*tensors: torch.Tensor) -> Any:
        with place():
            return entry(*tensors, **options)[0]

    return forward_or_backward(workload, inputs, function)


def call_like_fla(workload: Workload, inputs: Tensors, entry: Any, **options: Any) -> Call:
    def function(q: Any, k: Any, v: Any, g: Any, beta: Any) -> Any:
        return entry(q, k, v, g=g, beta=beta, use_qk_l2norm_in_kernel=True, **options)[0]

    return forward_or_backward(workload, inputs, function)


def load_fla(module: str) -> Any:
    # Otherwise FLA hands its work to FlashQLA, where that is installed.
    os.environ["FLA_FLASH_QLA"] = "0"
    return load(f"fla.{module}", "fla-core")


def call_fla(workload: Workload, inputs: Tensors) -> Call:
    require(workload, "cuda")
    ops = load_fla("ops.gated_delta_rule")
    if workload.operation == "decode":
        options = {"initial_state": inputs["state"].mT.contiguous(), "output_final_state": True}
        return call_like_fla(workload, inputs, ops.fused_recurrent_gated_delta_rule, **options)
    edges = inputs["long_cu_seqlens"]
    if workload.is_kda:
        return call_like_fla(workload, inputs, load_fla("ops.kda").chunk_kda, cu_seqlens=edges)
    if not workload.is_conv:
        return call_like_fla(workload, inputs, ops.chunk_gated_delta_rule, cu_seqlens=edges)
    conv = load_fla("modules.causal_conv1d").causal_conv1d
    return forward_or_backward(
        workload, inputs, lambda x, weight: conv(x, weight, activation="silu", cu_seqlens=edges)[0]
    )


def call_fla_unguarded(workload: Workload, inputs: Tensors) -> Call:
    """On Hopper, FLA refuses its backward under Triton 3.4 to 3.7.0, which can miscompile it.

    The fault was reported for heads of 64, and these results are checked before they are timed.
    """
    require(workload, "cuda", "backward")
    kernels = load_fla("ops.common.chunk_o")
    if not is_hopper(workload) or not kernels.TRITON_ABOVE_3_4_0 or kernels.TRITON_ABOVE_3_7_1:
        raise Unavailable("is the same as FLA here")
    call = call_fla(workload, inputs)
    return Call(mock.patch.object(kernels, "TRITON_ABOVE_3_7_1", True)(call.run), call.read)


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
    decay, beta, edges = inputs["g"][0].exp(), inputs["beta"][0].float(), inputs["long_cu_seqlens"]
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
        find_function,
        (
            module.causal_conv1d_fn,
            module.torch_chunk_gated_delta_rule,
            module.torch_recurrent_gated_delta_rule,
        ),
    )
    if workload.is_kda:
        module = load("transformers.models.kimi_linear.modeling_kimi_linear", "transformers")
        chunked = find_function(module.chunk_kimi_delta_attention)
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


def require_cpu_rule(workload: Workload) -> None:
    if workload.is_conv:
        raise Unavailable("is timed on the delta rule only")
    require(workload, "cpu", "forward", "decode")


def call_ggml(workload: Workload, inputs: Tensors, folder: Path | None) -> Call:
    require_cpu_rule(workload)
    try:
        graph = ggml.DeltaNetGraph(folder, inputs, workload.lengths)
    except OSError as error:
        raise Unavailable(str(error)) from None
    return Call(graph.compute, lambda _: {"output": graph.read_output()})


def call_onnx_runtime(workload: Workload, inputs: Tensors) -> Call:
    require_cpu_rule(workload)
    onnx, runtime = (load(name, name) for name in ("onnx", "onnxruntime"))
    return Call(onnx_runtime.LinearAttention(onnx, runtime, inputs, workload.lengths).compute)
