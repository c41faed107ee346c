"""Inputs, IR and expected results for gdn.causal_conv1d_backward."""

import recurrence
import torch
from programs import conv_inputs, limbs_type, tensor_type

PARAMETERS = ("weight", "bias")
VARIABLES = ("x", *PARAMETERS, "initial_state")
#: How many leading sizes are left to run time.
DYNAMIC = {"x": 2, "dy": 2, "initial_state": 1, "d_final_state": 1, "cu_seqlens": 1}


def backward_inputs(dtype, lengths, **shapes):
    inputs = conv_inputs(dtype, lengths, **shapes)
    return inputs | {
        "dy": torch.randn_like(inputs["x"]),
        "d_final_state": torch.randn_like(inputs["initial_state"]),
    }


def backward_ir(inputs, *, wanted=VARIABLES, silu=False, mode="det", schedule=None, limbs=False):
    """The gradient of `x` is the result `d_x`, and so on."""
    types = {}
    for name, tensor in inputs.items():
        dynamic = DYNAMIC.get(name, 0)
        types[name] = tensor_type(["?"] * dynamic + list(tensor.shape[dynamic:]), tensor.dtype)
    variables = [name for name in VARIABLES if name in inputs]
    used = [name for name in variables if name in wanted]
    arguments = ", ".join(f'%{n}: {t} {{tile.name = "{n}"}}' for n, t in types.items())
    given = {n: limbs_type(inputs[n]) if limbs and n in PARAMETERS else types[n] for n in used}
    results = ", ".join(f'{given[n]} {{tile.name = "d_{n}"}}' for n in used)
    optional = [f"{n}(%{n} : {t})" for n, t in types.items() if n not in ("x", "weight", "dy")]
    options = ["silu"] * silu + ["limbs"] * limbs
    options += [f"schedule = #gdn.schedule<{schedule}>"] if schedule else []
    return f"""func.func @conv_backward({arguments}) -> ({results}) {{
  {", ".join(f"%d_{n}" for n in variables)} = gdn.causal_conv1d_backward #gdn.determinism<{mode}>
      %x, %weight, %dy {" ".join(optional)} {{{", ".join(options)}}}
      : {types["x"]}, {types["weight"]}
  return {", ".join(f"%d_{n}" for n in used)} : {", ".join(given.values())}
}}
"""


def differentiate(inputs, silu):
    """The gradients of the float64 forward, by autograd."""
    variables = {n: inputs[n].double().requires_grad_() for n in VARIABLES if n in inputs}
    state = inputs.get("initial_state", inputs.get("d_final_state"))
    results = recurrence.conv(
        **variables,
        cu_seqlens=inputs.get("cu_seqlens"),
        silu=silu,
        state_length=None if state is None else state.shape[2],
    )
    for result, upstream in (("y", "dy"), ("final_state", "d_final_state")):
        if upstream in inputs and results[result].requires_grad:
            results[result].backward(inputs[upstream].double(), retain_graph=True)
    return {
        f"d_{name}": torch.zeros_like(variable) if variable.grad is None else variable.grad
        for name, variable in variables.items()
    }
