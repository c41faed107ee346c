"""Calls gdnjit's functions, and compares results and gradients with the float64 recurrences."""

import inspect

import pytest
import recurrence
import torch
from delta_rule_gradients import LIMITS as GRADIENT_LIMITS
from harness import LIMITS, relative_error

from gdnjit import det
from gdnjit.compat import causal_conv1d, fla

CHUNK, RECURRENT = fla.chunk_gated_delta_rule, fla.fused_recurrent_gated_delta_rule
PER_TOKEN = ("q", "k", "v", "g", "beta")
FUSED = {
    "use_qk_l2norm_in_kernel": True,
    "use_gate_in_kernel": True,
    "use_beta_sigmoid_in_kernel": True,
}

both_forms = pytest.mark.parametrize("form", [CHUNK, RECURRENT], ids=["chunk", "recurrent"])
#: For what a kernel on a GPU cannot report, and for sizes that the emulator would take long over.
on_host = pytest.mark.parametrize("backend", ["cpu", "emu"], indirect=True)
on_hardware = pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)


def expect_rule(scale=None, use_gate_in_kernel=False, **arguments):
    names = {
        "A_log": "a_log",
        "use_qk_l2norm_in_kernel": "qk_l2norm",
        "use_beta_sigmoid_in_kernel": "beta_sigmoid",
    }
    arguments = {names.get(name, name): value for name, value in arguments.items()}
    scale = None if scale is None else torch.tensor(scale, dtype=torch.float64)
    return tuple(recurrence.delta_rule(**arguments, scale=scale).values())


def expect_conv(activation=None, residual=None, **arguments):
    state = arguments.get("initial_state")
    length = arguments["weight"].shape[1] if state is None else state.shape[2]
    y, final = recurrence.conv(**arguments, silu=bool(activation), state_length=length).values()
    if residual is None:
        return y, final
    end = arguments["cu_seqlens"][-1] if "cu_seqlens" in arguments else y.shape[1]
    return y + torch.where(torch.arange(y.shape[1])[:, None] < end, residual, 0), final


def leaves(inputs, dtype=None):
    """The same views, which gather gradients."""
    return {
        name: t.detach().to(dtype or t.dtype).requires_grad_() if t.is_floating_point() else t
        for name, t in inputs.items()
    }


def differentiate(function, inputs, upstream=None, dtype=None):
    """`output`, `state`, and a gradient under the name of each float input."""
    variables = leaves(inputs, dtype)
    results = function(**variables)
    upstream = upstream or random_upstream(results)
    pairs = [(r, u) for r, u in zip(results, upstream, strict=True) if r.requires_grad]
    variables = {name: t for name, t in variables.items() if t.requires_grad}
    gradients = torch.autograd.grad(
        [result for result, _ in pairs],
        list(variables.values()),
        [gradient.to(result.dtype) for result, gradient in pairs],
        materialize_grads=dtype is not None,
    )
    found = dict(zip(("output", "state"), results, strict=False))
    return {name: t.detach() for name, t in found.items()} | dict(
        zip(variables, gradients, strict=True)
    )


def random_upstream(results):
    """The same for every call, and exact in every type."""
    generator = torch.Generator(results[0].device).manual_seed(1)
    return [torch.randn(r.shape, generator=generator).bfloat16().half() for r in results]


def assert_close(got, want, dtype):
    """Both are as `differentiate` gives them."""
    assert got.keys() == want.keys()
    ordinary, gates = GRADIENT_LIMITS[dtype]
    for name in want:
        limit = gates if name in ("g", "beta", "A_log", "dt_bias") else ordinary
        limit = LIMITS[dtype] if name in ("output", "state") else limit
        assert relative_error(got[name], want[name]) <= limit, name


def check(function, expect, inputs, upstream=None, backward=True):
    dtype = inputs["v" if "v" in inputs else "x"].dtype
    if backward:
        got = differentiate(function, inputs, upstream)
        want = differentiate(expect, inputs, upstream, torch.float64)
    else:
        got, want = (
            dict(zip(("output", "state"), f(**inputs), strict=False)) for f in (function, expect)
        )
    assert got["output"].dtype == dtype
    assert_close(got, want, dtype)
    return got


def rule(form, **options):
    return lambda **inputs: form(**inputs, **options, output_final_state=True)


def conv(**options):
    return lambda **inputs: det.causal_conv1d_det(**inputs, **options, output_final_state=True)


def channel_first_conv(**options):
    """causal-conv1d's function, seen as one of [B, T, D]."""
    function = as_transformers_calls(causal_conv1d.causal_conv1d_fn)
    return lambda x, **inputs: [function(x=x.mT, **inputs, **options).mT]


def check_rule(form, inputs, upstream=None, backward=True, **options):
    def expect(**inputs):
        return expect_rule(**inputs, **options)

    return check(rule(form, **options), expect, inputs, upstream, backward)


def check_conv(inputs, upstream=None, **options):
    return check(conv(**options), lambda **x: expect_conv(**x, **options), inputs, upstream)


def as_transformers_calls(function):
    """transformers drops every keyword that a signature does not name."""
    known = inspect.signature(function).parameters
    return lambda **keywords: function(**{k: v for k, v in keywords.items() if k in known})


def with_raw_gates(inputs):
    """For the options `FUSED`."""
    like, heads = inputs["beta"], inputs["g"].shape[2]
    return inputs | {
        "g": torch.randn_like(like),
        "beta": torch.randn_like(like),
        "A_log": torch.linspace(-4.5, -2.5, heads),
        "dt_bias": torch.linspace(0.7, -0.8, heads),
    }


def cut(inputs, start, end):
    return {name: inputs[name][:, start:end] for name in PER_TOKEN}


def spread(tensor):
    """A view with an odd offset and a last stride of 3, whose gaps hold NaN."""
    room = tensor.new_full((*tensor.shape[:-1], 3 * tensor.shape[-1] + 1), torch.nan)
    return room[..., 1::3].copy_(tensor)
