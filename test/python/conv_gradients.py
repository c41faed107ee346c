"""Inputs, IR and expected results for gdn.causal_conv1d_backward."""

import recurrence
import torch
from programs import backward_function, conv_inputs

PARAMETERS = ("weight", "bias")
VARIABLES = ("x", *PARAMETERS, "initial_state")


def backward_inputs(dtype, lengths, **shapes):
    inputs = conv_inputs(dtype, lengths, **shapes)
    return inputs | {
        "dy": torch.randn_like(inputs["x"]),
        "d_final_state": torch.randn_like(inputs["initial_state"]),
    }


def backward_ir(inputs, *, wanted=VARIABLES, silu=False, mode="det", schedule=None, limbs=False):
    """The gradient of `x` is the result `d_x`, and so on."""
    flags = {"silu": silu, "limbs": limbs}
    op = ("conv_backward", "causal_conv1d_backward", ("x", "weight", "dy"), VARIABLES, PARAMETERS)
    return backward_function(*op, inputs, wanted=wanted, mode=mode, schedule=schedule, flags=flags)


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
    return recurrence.backpropagate(
        variables,
        (results["y"], inputs.get("dy")),
        (results["final_state"], inputs.get("d_final_state")),
    )
