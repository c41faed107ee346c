"""Inputs, IR and expected results for gdn.gated_delta_rule_backward."""

import recurrence
import torch
from harness import relative_error
from programs import BF16, F16, F32, delta_rule_inputs, limbs_type, tensor_type

REQUIRED = ("q", "k", "v", "g", "beta")
PARAMETERS = ("a_log", "dt_bias")
VARIABLES = (*REQUIRED, *PARAMETERS, "initial_state")
PER_TOKEN = (*REQUIRED, "d_output")
PER_SEQUENCE = ("initial_state", "d_final_state", "cu_seqlens")
GATES = ("d_g", "d_beta", "d_a_log", "d_dt_bias")
#: Of ordinary gradients, and of those of the gates.
LIMITS = {F32: (1e-4, 1e-4), F16: (0.008, 0.02), BF16: (0.015, 0.02)}


def backward_inputs(dtype, lengths, **shapes):
    inputs = delta_rule_inputs(dtype, lengths, **shapes)
    return inputs | {
        "d_output": torch.randn_like(inputs["v"]),
        "d_final_state": torch.randn_like(inputs["initial_state"]),
    }


def _type(name, tensor):
    dynamic = 2 if name in PER_TOKEN else int(name in PER_SEQUENCE)
    shape = ["?"] * dynamic + list(tensor.shape[dynamic:])
    return "f32" if name == "scale" else tensor_type(shape, tensor.dtype)


def backward_ir(inputs, *, wanted=VARIABLES, mode="det", schedule=None, **flags):
    """The gradient of `q` is the result `d_q`, and so on."""
    types = {name: _type(name, tensor) for name, tensor in inputs.items()}
    variables = [name for name in VARIABLES if name in inputs]
    used = [name for name in variables if name in wanted]
    arguments = ", ".join(f'%{n}: {t} {{tile.name = "{n}"}}' for n, t in types.items())
    unrounded = PARAMETERS if "limbs" in flags else ()
    given = {n: limbs_type(inputs[n]) if n in unrounded else types[n] for n in used}
    results = ", ".join(f'{given[n]} {{tile.name = "d_{n}"}}' for n in used)
    optional = [
        "scale(%scale)" if n == "scale" else f"{n}(%{n} : {t})"
        for n, t in types.items()
        if n not in PER_TOKEN
    ]
    options = [*flags] + ([f"schedule = #gdn.schedule<{schedule}>"] if schedule else [])
    return f"""func.func @delta_rule_backward({arguments}) -> ({results}) {{
  {", ".join(f"%d_{n}" for n in variables)} = gdn.gated_delta_rule_backward #gdn.determinism<{mode}>
      %q, %k, %v, %g, %beta, %d_output {" ".join(optional)} {{{", ".join(options)}}}
      : {", ".join(types[n] for n in REQUIRED)}
  return {", ".join(f"%d_{n}" for n in used)} : {", ".join(given.values())}
}}
"""


def differentiate(inputs, **flags):
    """The gradients of the float64 recurrence, by autograd."""
    variables = {n: inputs[n].double().requires_grad_() for n in VARIABLES if n in inputs}
    constants = {n: inputs[n] for n in ("scale", "cu_seqlens") if n in inputs}
    results = recurrence.delta_rule(**variables, **constants, **flags)
    for result, upstream in (("o", "d_output"), ("final_state", "d_final_state")):
        if upstream in inputs and results[result].requires_grad:
            results[result].backward(inputs[upstream].double(), retain_graph=True)
    return {
        f"d_{name}": torch.zeros_like(variable) if variable.grad is None else variable.grad
        for name, variable in variables.items()
    }


def check_backward(gdn, inputs, device, *, mode="det", schedule=None, **flags):
    got = gdn.run(backward_ir(inputs, mode=mode, schedule=schedule, **flags), inputs, device)
    want = differentiate(inputs, **flags)
    assert got.keys() == want.keys()
    limits = LIMITS[inputs["v"].dtype]
    errors = {name: relative_error(got[name], want[name]) for name in want}
    assert all(error <= limits[name in GATES] for name, error in errors.items()), errors
    return got
