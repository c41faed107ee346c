// The gdn dialect: the operators of a linear-attention layer on whole tensors.

#ifndef GDN_DIALECT_GDN_IR_GDNOPS_TD
#define GDN_DIALECT_GDN_IR_GDNOPS_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Gdn_Dialect : Dialect {
  let name = "gdn";
  let cppNamespace = "::gdn";
  let summary = "Gated DeltaNet and causal convolution on whole tensors";
  let description = [{
    A program is one `func.func` of these ops. `tensor.extract_slice`,
    `expand_shape`, `collapse_shape`, `cast` and `dim` may connect them; they
    become views and copy nothing. `tile.name` names arguments and results.
    Batch size, length and the number of sequences may be dynamic.

    Every op takes either a batch of `B` sequences of `T` tokens or, with
    `cu_seqlens` of `N + 1` boundaries, `N` sequences packed into one row
    (`B = 1`). Boundaries start at 0, never decrease and end at `T` or before.
    A sequence may be empty, and rows after the last boundary give zeros.
    Boundaries that break these rules are refused if the host can read them,
    and otherwise turn every result into NaN. One sequence's values, NaN
    included, never reach another's results.

    Verifiers hold the mathematics, and `gdn-select-schedule` reports a target's
    limits. Left out on purpose: memory, layouts and automatic differentiation.
  }];
  let dependentDialects = ["::gdn::tile::TileDialect", "::mlir::tensor::TensorDialect"];
  let useDefaultAttributePrinterParser = 1;
}

//===----------------------------------------------------------------------===//
// Attributes
//===----------------------------------------------------------------------===//

class Gdn_Enum<string name, string summary, list<I32EnumAttrCase> cases>
    : I32EnumAttr<name, summary, cases> {
  let cppNamespace = "::gdn";
  let genSpecializedAttr = 0;
}

def Gdn_Mode : Gdn_Enum<"Mode", "det or nondet",
    [I32EnumAttrCase<"Det", 0, "det">, I32EnumAttrCase<"Nondet", 1, "nondet">]>;

def Gdn_DeterminismAttr : AttrDef<Gdn_Dialect, "Determinism"> {
  let mnemonic = "determinism";
  let summary = "Whether an op promises the same bits every time";
  let description = [{
    With `det`, a sequence's results depend on that sequence alone, for a given
    version, target and schedule: not on the run, its neighbours, its offset,
    the batch size, the strides, or the number of threads. `nondet` makes no
    such promise and keeps the same accuracy.
  }];
  let parameters = (ins EnumParameter<Gdn_Mode>:$mode);
  let assemblyFormat = "`<` $mode `>`";
}

def Gdn_ScheduleKind : Gdn_Enum<"ScheduleKind", "a family of schedules",
    [I32EnumAttrCase<"Simd", 0, "simd">, I32EnumAttrCase<"Mma", 1, "mma">]>;

def Gdn_ScheduleAttr : AttrDef<Gdn_Dialect, "Schedule"> {
  let mnemonic = "schedule";
  let summary = "How an op is cut into kernels and tiles";
  let description = [{
    `simd` is for CPUs and `mma` for tensor cores. A program works on `chunk`
    tokens of `slice` columns at a time (value columns for the delta rule,
    channels for the convolution), and fetches `stages - 1` chunks ahead.
    `gdn-select-schedule` fills this in where the author has not.

        #gdn.schedule<mma, chunk = 64, slice = 128, stages = 2>
  }];
  let parameters = (ins EnumParameter<Gdn_ScheduleKind>:$kind, "int64_t":$chunk,
                        "int64_t":$slice, "int64_t":$stages);
  let assemblyFormat = "`<` $kind `,` struct($chunk, $slice, $stages) `>`";
  let genVerifyDecl = 1;
}

//===----------------------------------------------------------------------===//
// Ops
//===----------------------------------------------------------------------===//

class Gdn_Floats<int rank> : TensorRankOf<[BF16, F16, F32], [rank]>;
def Gdn_Boundaries : 1DTensorOf<[I32, I64]>;

class Gdn_Op<string mnemonic, list<Trait> traits = []>
    : Op<Gdn_Dialect, mnemonic, traits # [Pure, AttrSizedOperandSegments]> {
  let hasVerifier = 1;
}

def Gdn_CausalConv1dOp : Gdn_Op<"causal_conv1d", [AllTypesMatch<["input", "output"]>]> {
  let summary = "Depthwise convolution over the current and earlier tokens";
  let description = [{
    With `input` of shape `[B, T, D]`, `weight` `[D, W]` for `W` from 2 to 8,
    and `bias` `[D]`:

        output[b, t, d] = bias[d] + sum over w of weight[d, w] * input[b, t - (W - 1) + w, d]

    followed by `z * sigmoid(z)` if `silu` is set. Terms are added in f32, the
    bias and then the oldest first, and the result is rounded once.

    A state has the shape `[N, D, S]`, with `S` from `W - 1` to 64, and holds a
    sequence's last `S` tokens, oldest first. Tokens before a sequence come from
    `initial_state`, and those that it does not hold are zero.

        %y, %state = gdn.causal_conv1d #gdn.determinism<det> %x, %w
            cu_seqlens(%cu : tensor<?xi32>) {silu}
            : tensor<1x?x512xbf16>, tensor<512x4xbf16>
            -> tensor<1x?x512xbf16>, tensor<?x512x3xbf16>
  }];
  let arguments = (ins
    Gdn_DeterminismAttr:$determinism, Gdn_Floats<3>:$input, Gdn_Floats<2>:$weight,
    Optional<Gdn_Floats<1>>:$bias, Optional<Gdn_Floats<3>>:$initial_state,
    Optional<Gdn_Boundaries>:$cu_seqlens, UnitAttr:$silu,
    OptionalAttr<Gdn_ScheduleAttr>:$schedule);
  let results = (outs Gdn_Floats<3>:$output, Optional<Gdn_Floats<3>>:$final_state);
  let assemblyFormat = [{
    qualified($determinism) $input `,` $weight
    oilist(`bias` `(` $bias `:` type($bias) `)`
         | `initial_state` `(` $initial_state `:` type($initial_state) `)`
         | `cu_seqlens` `(` $cu_seqlens `:` type($cu_seqlens) `)`)
    attr-dict `:` type($input) `,` type($weight)
    `->` type($output) (`,` type($final_state)^)?
  }];
  let extraClassDeclaration = [{
    int64_t getChannels() { return getWeight().getType().getDimSize(0); }
    int64_t getWidth() { return getWeight().getType().getDimSize(1); }
  }];
}

def Gdn_ChunkGatedDeltaRuleOp : Gdn_Op<"chunk_gated_delta_rule", [
    AllElementTypesMatch<["q", "k", "v"]>, AllTypesMatch<["v", "output"]>]> {
  let summary = "The gated delta rule, computed a chunk of tokens at a time";
  let description = [{
    `q` and `k` have the shape `[B, T, H, K]`, `v` `[B, T, HV, V]`, and `g` and
    `beta` `[B, T, HV]`. `K` and `V` are at most 256, and value head `h` reads
    the q/k head `h / (HV / H)`. For each sequence and value head, with a state
    `S` of shape `[K, V]`:

        S = exp(g[t]) * S
        S = S + beta[t] * outer(k[t], v[t] - k[t] S)
        output[t] = scale * q[t] S

    `scale` defaults to `K^-1/2`. States have the shape `[N, HV, K, V]`, or
    `[N, HV, V, K]` with `state_v_first`, and start at zero without
    `initial_state`. These activations can be fused:

    | With | The input is replaced by |
    |---|---|
    | `qk_l2norm` | `q / sqrt(sum(q^2) + 1e-6)`, and the same for `k` |
    | `a_log` and, if given, `dt_bias`, both `[HV]` | `-exp(a_log) * softplus(g + dt_bias)` |
    | `beta_sigmoid` | `sigmoid(beta)`, or twice that with `allow_neg_eigval` |

    Gates, norms, sums and the state are f32 whatever the input type. A gate
    below -100, `-inf` included, acts as -100 and so resets the state. With f16
    inputs the state may exceed 65504. A NaN or infinity may spoil the earlier
    outputs of its own chunk.

        %o, %s = gdn.chunk_gated_delta_rule #gdn.determinism<det> %q, %k, %v, %g, %beta
            initial_state(%h : tensor<?x4x64x128xf32>) {qk_l2norm}
            : tensor<?x?x2x64xbf16>, tensor<?x?x2x64xbf16>, tensor<?x?x4x128xbf16>,
              tensor<?x?x4xf32>, tensor<?x?x4xbf16>
            -> tensor<?x?x4x128xbf16>, tensor<?x4x64x128xf32>
  }];
  let arguments = (ins
    Gdn_DeterminismAttr:$determinism, Gdn_Floats<4>:$q, Gdn_Floats<4>:$k, Gdn_Floats<4>:$v,
    Gdn_Floats<3>:$g, Gdn_Floats<3>:$beta, Optional<F32>:$scale,
    Optional<Gdn_Floats<1>>:$a_log, Optional<Gdn_Floats<1>>:$dt_bias,
    Optional<Gdn_Floats<4>>:$initial_state, Optional<Gdn_Boundaries>:$cu_seqlens,
    UnitAttr:$qk_l2norm, UnitAttr:$beta_sigmoid, UnitAttr:$allow_neg_eigval,
    UnitAttr:$state_v_first, OptionalAttr<Gdn_ScheduleAttr>:$schedule);
  let results = (outs Gdn_Floats<4>:$output, Optional<4DTensorOf<[F32]>>:$final_state);
  let assemblyFormat = [{
    qualified($determinism) $q `,` $k `,` $v `,` $g `,` $beta
    oilist(`scale` `(` $scale `)`
         | `a_log` `(` $a_log `:` type($a_log) `)`
         | `dt_bias` `(` $dt_bias `:` type($dt_bias) `)`
         | `initial_state` `(` $initial_state `:` type($initial_state) `)`
         | `cu_seqlens` `(` $cu_seqlens `:` type($cu_seqlens) `)`)
    attr-dict `:` type($q) `,` type($k) `,` type($v) `,` type($g) `,` type($beta)
    `->` type($output) (`,` type($final_state)^)?
  }];
  let extraClassDeclaration = [{
    int64_t getKeyHeads() { return getK().getType().getDimSize(2); }
    int64_t getKeySize() { return getK().getType().getDimSize(3); }
    int64_t getValueHeads() { return getV().getType().getDimSize(2); }
    int64_t getValueSize() { return getV().getType().getDimSize(3); }
  }];
}

#endif // GDN_DIALECT_GDN_IR_GDNOPS_TD
