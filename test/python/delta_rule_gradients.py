"""Inputs, IR and expected results for gdn.gated_delta_rule_backward."""

import recurrence
import torch
from harness import relative_error
from programs import BF16, F16, F32, backward_function, delta_rule_inputs

REQUIRED = ("q", "k", "v", "g", "beta")
PARAMETERS = ("a_log", "dt_bias")
VARIABLES = (*REQUIRED, *PARAMETERS, "initial_state")
PER_TOKEN = (*REQUIRED, "d_output")
GATES = ("d_g", "d_beta", "d_a_log", "d_dt_bias")
#: Of ordinary gradients, and of those of the gates.
LIMITS = {F32: (1e-4, 1e-4), F16: (0.008, 0.02), BF16: (0.015, 0.02)}


def backward_inputs(dtype, lengths, **shapes):
    inputs = delta_rule_inputs(dtype, lengths, **shapes)
    return inputs | {
        "d_output": torch.randn_like(inputs["v"]),
        "d_final_state": torch.randn_like(inputs["initial_state"]),
    }


def backward_ir(inputs, *, wanted=VARIABLES, mode="det", schedule=None, **flags):
    """The gradient of `q` is the result `d_q`, and so on."""
    op = ("delta_rule_backward", "gated_delta_rule_backward", PER_TOKEN, VARIABLES, PARAMETERS)
    return backward_function(*op, inputs, wanted=wanted, mode=mode, schedule=schedule, flags=flags)


def differentiate(inputs, **flags):
    """The gradients of the float64 recurrence, by autograd."""
    variables = {n: inputs[n].double().requires_grad_() for n in VARIABLES if n in inputs}
    constants = {n: inputs[n] for n in ("scale", "cu_seqlens") if n in inputs}
    results = recurrence.delta_rule(**variables, **constants, **flags)
    return recurrence.backpropagate(
        variables,
        (results["o"], inputs.get("d_output")),
        (results["final_state"], inputs.get("d_final_state")),
    )


def check_backward(gdn, inputs, device, *, mode="det", schedule=None, **flags):
    got = gdn.run(backward_ir(inputs, mode=mode, schedule=schedule, **flags), inputs, device)
    want = differentiate(inputs, **flags)
    assert got.keys() == want.keys()
    limits = LIMITS[inputs["v"].dtype]
    errors = {name: relative_error(got[name], want[name]) for name in want}
    assert all(error <= limits[name in GATES] for name, error in errors.items()), errors
    return got
