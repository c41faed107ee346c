"""IR for the delta rule's stages over segments, and their composition on whole documents."""

from itertools import pairwise

import torch
from delta_rule_gradients import REQUIRED, backward_ir
from programs import F32, boundaries, delta_rule_ir, tensor_type, without

MODE = "#gdn.determinism<det>"


def _saved(*shape):
    return tensor_type(shape, F32)[:-1] + f", {MODE}>"


def _function(op, types, operands, results, flags, trailer):
    arguments = ", ".join(f'%{n}: {t} {{tile.name = "{n}"}}' for n, t in types.items())
    named = ", ".join(f'{t} {{tile.name = "{n}"}}' for n, t in results.items())
    optional = " ".join(f"{n}(%{n} : {t})" for n, t in types.items() if n not in operands)
    values = ", ".join(f"%{n}" for n in results)
    return f"""func.func @{op}({arguments}) -> ({named}) {{
  {values} = gdn.{op} {MODE} {", ".join(f"%{n}" for n in operands)} {optional}
      {{{", ".join(flags)}}} : {trailer}
  return {values} : {", ".join(results.values())}
}}
"""


def _type(name, tensor):
    dynamic = 2 if name in (*REQUIRED, "d_output") else name not in ("a_log", "dt_bias")
    return tensor_type(["?"] * dynamic + list(tensor.shape[dynamic:]), tensor.dtype)


def summary_ir(inputs, **flags):
    """With `d_output` among the inputs, that of the backward."""
    types = {name: _type(name, tensor) for name, tensor in inputs.items()}
    (heads, values), keys = inputs["v"].shape[2:], inputs["k"].shape[3]
    state = _saved("?", heads, *((values, keys) if "state_v_first" in flags else (keys, values)))
    if "d_output" in inputs:
        op, operands = "delta_rule_summary_backward", (*REQUIRED, "d_output")
        results = {"d_state": state}
    else:
        op, operands = "delta_rule_summary", REQUIRED
        results = {"transition": _saved("?", heads, keys, keys), "state": state}
    trailer = f"{', '.join(types[n] for n in REQUIRED)} -> {', '.join(results.values())}"
    return _function(op, types, operands, results, flags, trailer)


def fold_ir(inputs, **flags):
    saved = {n: _saved("?", "?", *inputs[n].shape[2:]) for n in ("summaries", "transitions")}
    types = saved | {n: _type(n, tensor) for n, tensor in inputs.items() if n not in saved}
    results = {"states": saved["summaries"]}
    return _function("delta_rule_fold", types, saved, results, flags, ", ".join(saved.values()))


def run_in_stages(gdn, inputs, device, segment, **flags):
    """The results of the forward and the backward, for packed documents that are not empty."""
    edges = inputs["cu_seqlens"].tolist()
    starts = [range(begin, end, segment) for begin, end in pairwise(edges)]
    documents = boundaries(*map(len, starts))
    firsts, lasts = documents[:-1], documents[1:] - 1
    cuts = torch.tensor([start for own in starts for start in own] + edges[-1:], dtype=torch.int32)
    tokens = without(inputs, "initial_state", "d_final_state") | {"cu_seqlens": cuts}
    forward = without(tokens, "d_output")

    def run(write_ir, given, **more):
        return gdn.run(write_ir(given, **flags, **more), given, device)

    def spread(states, segments):
        spread = torch.zeros(len(cuts) - 1, *states.shape[1:])
        spread[segments] = states
        return spread

    def fold(summaries, outer, **direction):
        given = {"summaries": summaries[None], "transitions": summary["transition"][None]}
        given |= {"initial_state": outer, "cu_seqlens": documents}
        layout = {name: True for name in flags if name == "state_v_first"}
        return gdn.run(fold_ir(given, **layout, **direction), given, device)["states"][0]

    initial, d_final = inputs["initial_state"], inputs["d_final_state"]
    summary = run(summary_ir, forward | {"initial_state": spread(initial, firsts)})
    entries = {"initial_state": fold(summary["state"], initial)}
    back = run(summary_ir, tokens | {"d_final_state": spread(d_final, lasts)})
    exits = {"d_final_state": fold(back["d_state"], d_final, reverse=True)}
    got = run(delta_rule_ir, forward | entries) | run(backward_ir, tokens | entries | exits)
    got["final_state"] = got["final_state"][lasts]
    got["d_initial_state"] = got["d_initial_state"][firsts]
    return got
