"""Inputs for the operators, and the IR of a function that applies one to them."""

from itertools import accumulate

import torch
from torch.nn import functional

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32
TYPE_NAMES = {
    BF16: "bf16",
    F16: "f16",
    F32: "f32",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.uint8: "ui8",
}
PER_TOKEN = ("x", "q", "k", "v", "g", "beta")
PER_SEQUENCE = ("initial_state", "cu_seqlens", "pool", "slots", "positions")
EDGE_LENGTHS = (0, 1, 63, 64, 65, 0, 130)
#: The options that go with `before_activations`.
FUSED = {"qk_l2norm": True, "beta_sigmoid": True}


def boundaries(*lengths, dtype=torch.int32):
    return torch.tensor([0, *accumulate(lengths)], dtype=dtype)


def delta_rule_inputs(dtype, lengths, *, packed=True, tail=0, heads=(1, 2), sizes=(32, 32)):
    """Unit keys and a slow decay, so that an error in the carried state stays visible."""
    torch.manual_seed(0)
    rows = (1, sum(lengths) + tail) if packed else (len(lengths), lengths[0])
    (key_heads, value_heads), (key_size, value_size) = heads, sizes
    inputs = {
        "q": functional.normalize(torch.randn(*rows, key_heads, key_size), dim=3).to(dtype),
        "k": functional.normalize(torch.randn(*rows, key_heads, key_size), dim=3).to(dtype),
        "v": torch.randn(*rows, value_heads, value_size).to(dtype),
        "g": torch.empty(*rows, value_heads).uniform_(-0.04, 0),
        "beta": torch.empty(*rows, value_heads).uniform_(0.1, 0.9).to(dtype),
        "initial_state": torch.randn(len(lengths), value_heads, key_size, value_size),
    }
    return inputs | ({"cu_seqlens": boundaries(*lengths)} if packed else {})


def before_activations(inputs):
    """Keys of any length, and gate and beta as a projection gives them."""
    dtype, heads = inputs["v"].dtype, inputs["v"].shape[2]
    raw = {name: torch.randn(inputs[name].shape).to(dtype) for name in ("q", "k", "g", "beta")}
    return inputs | raw | {"a_log": torch.linspace(-5, -3, heads), "dt_bias": torch.randn(heads)}


def conv_inputs(dtype, lengths, *, packed=True, tail=0, channels=48, width=4, state_length=None):
    torch.manual_seed(0)
    rows = (1, sum(lengths) + tail) if packed else (len(lengths), lengths[0])
    inputs = {
        "x": torch.randn(*rows, channels).to(dtype),
        "weight": torch.randn(channels, width).to(dtype),
        "bias": torch.randn(channels).to(dtype),
        "initial_state": torch.randn(len(lengths), channels, state_length or width - 1).to(dtype),
    }
    return inputs | ({"cu_seqlens": boundaries(*lengths)} if packed else {})


def without(inputs, *names):
    return {name: tensor for name, tensor in inputs.items() if name not in names}


def tensor_type(shape, dtype):
    return f"tensor<{'x'.join([*map(str, shape), TYPE_NAMES[dtype]])}>"


def limbs_type(parameter):
    return tensor_type((11, *parameter.shape), torch.int64)


def saved_type(*shape):
    """Of what passes between the stages over segments."""
    return tensor_type(shape, F32)[:-1] + ", #gdn.determinism<det>>"


def round_limbs_ir(dtype):
    limbs, total = "tensor<11x?xi64>", tensor_type("?", dtype)
    return f"""func.func @round(%limbs: {limbs} {{tile.name = "limbs"}})
    -> ({total} {{tile.name = "sum"}}) {{
  %sum = gdn.round_limbs %limbs : {limbs} -> {total}
  return %sum : {total}
}}
"""


def _argument_type(name, tensor):
    """Batch, length and the number of sequences are left to run time."""
    if name == "scale":
        return "f32"
    if name in ("summaries", "transitions"):
        return saved_type("?", "?", *tensor.shape[2:])
    name = {"dy": "x", "d_output": "v", "d_final_state": "initial_state"}.get(name, name)
    dynamic = 2 if name in PER_TOKEN else int(name in (*PER_SEQUENCE, "spans"))
    text = tensor_type(["?"] * dynamic + list(tensor.shape[dynamic:]), tensor.dtype)
    return text.replace("tensor", "memref") if name == "pool" else text


def _optional_operands(types, required):
    return " ".join(
        "scale(%scale)" if name == "scale" else f"{name}(%{name} : {type_})"
        for name, type_ in types.items()
        if name not in required
    )


def function_ir(op, required, inputs, results, options, mode="det", mask=""):
    """`results` has the type of each name. An option that is false is left out."""
    types = {name: _argument_type(name, tensor) for name, tensor in inputs.items()}
    attributes = [
        name if value is True else f"{name} = {value}" for name, value in options.items() if value
    ]
    arguments = ",\n    ".join(f'%{n}: {t} {{tile.name = "{n}"}}' for n, t in types.items())
    named_results = ", ".join(f'{t} {{tile.name = "{n}"}}' for n, t in results.items())
    values = ", ".join(f"%{name}" for name in results)
    result_types = ", ".join(results.values())
    # The ops' syntax leaves out the types that follow from others.
    stated = [types[name] for name in required if name != "d_output"]
    arrow = "" if op in ("causal_conv1d_update", "delta_rule_fold") else f" -> {result_types}"
    return f"""func.func @{op}(
    {arguments})
    -> ({named_results}) {{
  {values} = gdn.{op} #gdn.determinism<{mode}>{mask} {", ".join(f"%{name}" for name in required)}
      {_optional_operands(types, required)} {{{", ".join(attributes)}}}
      : {", ".join(stated)}{arrow}
  return {values} : {result_types}
}}
"""


def backward_function(
    name, op, required, variables, parameters, inputs, *, wanted, mode, schedule, flags
):
    """The last of `required` is the output's gradient. The gradient of `x` is the result `d_x`."""
    types = {n: _argument_type(n, tensor) for n, tensor in inputs.items()}
    variables = [n for n in variables if n in inputs]
    unrounded = parameters if flags.get("limbs") else ()
    given = {
        n: limbs_type(inputs[n]) if n in unrounded else types[n] for n in variables if n in wanted
    }
    arguments = ", ".join(f'%{n}: {t} {{tile.name = "{n}"}}' for n, t in types.items())
    results = ", ".join(f'{t} {{tile.name = "d_{n}"}}' for n, t in given.items())
    options = [n if value is True else f"{n} = {value}" for n, value in flags.items() if value]
    options += [f"schedule = #gdn.schedule<{schedule}>"] if schedule else []
    return f"""func.func @{name}({arguments}) -> ({results}) {{
  {", ".join(f"%d_{n}" for n in variables)} = gdn.{op} #gdn.determinism<{mode}>
      {", ".join(f"%{n}" for n in required)} {_optional_operands(types, required)}
      {{{", ".join(options)}}} : {", ".join(types[n] for n in required[:-1])}
  return {", ".join(f"%d_{n}" for n in given)} : {", ".join(given.values())}
}}
"""


def delta_rule_ir(inputs, *, form="chunk", final_state=True, mode="det", **options):
    results = {"o": _argument_type("v", inputs["v"])}
    if final_state:
        (heads, value_size), key_size = inputs["v"].shape[2:], inputs["k"].shape[3]
        sizes = (value_size, key_size) if options.get("state_v_first") else (key_size, value_size)
        results["final_state"] = tensor_type(("?", heads, *sizes), F32)
    required = ("q", "k", "v", "g", "beta")
    return function_ir(f"{form}_gated_delta_rule", required, inputs, results, options, mode)


def extend_ir(inputs, *, final_state=True, **options):
    """It takes a pool, slots and positions beside `inputs`."""
    numbers = torch.zeros(1, dtype=torch.int32)
    pool = torch.empty(1, 0, dtype=torch.uint8)
    inputs = {"pool": pool, "slots": numbers, "positions": numbers} | inputs
    program = delta_rule_ir(inputs, final_state=final_state, **options)
    return program.replace("chunk_gated", "extend").replace("x0xui8", "x?xui8")


def conv_ir(inputs, *, final_state=True, state_length=None, mode="det", **options):
    results = {"y": _argument_type("x", inputs["x"])}
    if final_state:
        channels, width = inputs["weight"].shape
        dtype = inputs.get("initial_state", inputs["x"]).dtype
        results["final_state"] = tensor_type(("?", channels, state_length or width - 1), dtype)
    return function_ir("causal_conv1d", ("x", "weight"), inputs, results, options, mode)


def recurrent_ir(inputs, **options):
    return delta_rule_ir(inputs, form="recurrent", final_state="pool" not in inputs, **options)


def conv_update_ir(inputs, *, mode="det", **options):
    # The op's syntax has the pool before the optional operands.
    inputs = {name: inputs[name] for name in ("x", "weight", "pool")} | inputs
    results = {"y": _argument_type("x", inputs["x"])}
    return function_ir("causal_conv1d_update", ("x", "weight"), inputs, results, options, mode)
