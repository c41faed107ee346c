"""Each operation that is timed, as the IR from which its FLOPs and bytes are derived."""

import torch

TYPE_NAMES = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}
DET = "#gdn.determinism<det>"
PACKED = "cu_seqlens(%cu : !cu)"
RULE_ARGUMENTS = "%q: !k, %k: !k, %v: !v, %g: !g, %b: !b"
RULE, RULE_TYPES = "%q, %k, %v, %g, %b", "!k, !k, !v, !g, !b"
#: The function's arguments, its results, and the op.
OPERATIONS = {
    "forward": (
        f"{RULE_ARGUMENTS}, %cu: !cu",
        "!v",
        f"chunk_gated_delta_rule {DET} {RULE} {PACKED} : {RULE_TYPES} -> !v",
    ),
    "backward": (
        f"{RULE_ARGUMENTS}, %do: !v, %cu: !cu",
        RULE_TYPES,
        f"gated_delta_rule_backward {DET} {RULE}, %do {PACKED} : {RULE_TYPES}",
    ),
    "conv": (
        "%x: !x, %w: !w, %cu: !cu",
        "!x",
        f"causal_conv1d {DET} %x, %w {PACKED} : !x, !w -> !x",
    ),
    "conv-backward": (
        "%x: !x, %w: !w, %dy: !x, %cu: !cu",
        "!x, !w",
        f"causal_conv1d_backward {DET} %x, %w, %dy {PACKED} : !x, !w",
    ),
    "decode": (
        f"{RULE_ARGUMENTS}, %pool: !pool",
        "!v",
        f"recurrent_gated_delta_rule {DET} {RULE} pool(%pool : !pool) : {RULE_TYPES} -> !v",
    ),
}
#: The same, with a gate for each key channel.
OPERATIONS |= {"kda": OPERATIONS["forward"], "kda-backward": OPERATIONS["backward"]}


def write_program(
    operation: str, heads: tuple[int, int], size: int, width: int, dtype: torch.dtype
) -> str:
    """For one packed row, or for a batch of single tokens to decode."""
    arguments, results, op = OPERATIONS[operation]
    (keys, values), element = heads, TYPE_NAMES[dtype]
    rows, channels = "?x1" if operation == "decode" else "1x?", (2 * keys + values) * size
    gates = f"{values}x{size}" if operation.startswith("kda") else values
    returned = ", ".join(f"%r{number}" for number in range(results.count("!")))
    return f"""
        !k = tensor<{rows}x{keys}x{size}x{element}>
        !v = tensor<{rows}x{values}x{size}x{element}>
        !g = tensor<{rows}x{gates}xf32>
        !b = tensor<{rows}x{values}x{element}>
        !x = tensor<{rows}x{channels}x{element}>
        !w = tensor<{channels}x{width}x{element}>
        !cu = tensor<?xi32>
        !pool = memref<?x{values}x{size}x{size}xf32>

        func.func @count({arguments}) -> ({results}) {{
          {returned} = gdn.{op}
          return {returned} : {results}
        }}"""
