// The chunked gated delta rule, and the backward of either form.

#ifndef GDN_DIALECT_GDN_IR_DELTARULEOPS_TD
#define GDN_DIALECT_GDN_IR_DELTARULEOPS_TD

include "gdn/Dialect/Gdn/IR/GdnBase.td"

class Gdn_Gate<string kind, string dims, string alias = ""> : Gdn_Tensor<kind, dims, alias> {
  let isGate = 1;
}

/// One for each head or, with a last dimension more, for each key channel.
class Gdn_Decay<string kind, string dims, int rank = !head(Gdn_Rank<dims>.ranks)>
    : TensorRankOf<Gdn_Floats, [rank, !add(rank, 1)]>, Gdn_Field<kind, dims, "", Gdn_Floats> {
  let optionalDims = "K";
  let isGate = 1;
}

/// An op on the rule's states.
class Gdn_StatesOp<string mnemonic, list<Trait> traits> : Gdn_Op<mnemonic, traits> {
  list<Gdn_Limit> headLimits = !foreach(dim, ["K", "V"],
      Gdn_Limit<dim, 1, 256, "takes heads of at most {most}, got K = {K} and V = {V}">);
  let limits = headLimits;
  let swappedDims = "K V";
  let swapFlag = "state_v_first";
}

class Gdn_DeltaRuleOp<string mnemonic, list<Trait> traits> : Gdn_StatesOp<mnemonic,
    traits # [Gdn_DeltaRuleInterface, AllElementTypesMatch<["q", "k", "v"]>]> {
  dag inputs = (ins
    Gdn_DeterminismAttr:$determinism, Gdn_Variable<"B T H K">:$q, Gdn_Variable<"B T H K">:$k,
    Gdn_Variable<"B T HV V">:$v, Gdn_Decay<"Variable", "B T HV">:$g,
    Gdn_Gate<"Variable", "B T HV">:$beta);
  dag options = (ins
    Optional<Gdn_Scale>:$scale, Optional<Gdn_Gate<"Parameter", "HV", "A_log">>:$a_log,
    Optional<Gdn_Decay<"Parameter", "HV">>:$dt_bias, Gdn_Constant:$lower_bound,
    Optional<Gdn_Variable<"N HV K V">>:$initial_state, Optional<Gdn_Boundaries>:$cu_seqlens,
    UnitAttr:$qk_l2norm, UnitAttr:$beta_sigmoid, UnitAttr:$allow_neg_eigval,
    UnitAttr:$state_v_first, OptionalAttr<Gdn_ScheduleAttr>:$schedule);
  dag outputs = (outs Gdn_Output<"B T HV V", "o">:$output,
                      Optional<Gdn_Output<"N HV K V", "", [F32]>>:$final_state);
  dag backwardInputs = !con(inputs, (ins Gdn_Gradient<"B T HV V", "do">:$d_output), options,
      (ins Optional<Gdn_Gradient<"N HV K V", "dfinal_state", [F32]>>:$d_final_state));
  let limits = headLimits # [Gdn_Multiple<"HV", "H",
      "needs the {HV} heads of 'v' to be a multiple of the {H} heads of 'q' and 'k'">];

  string inputsFormat = "qualified($determinism) $q `,` $k `,` $v `,` $g `,` $beta ";
  string optionsFormat = [{
      `scale` `(` $scale `)`
    | `a_log` `(` $a_log `:` type($a_log) `)`
    | `dt_bias` `(` $dt_bias `:` type($dt_bias) `)`
    | `initial_state` `(` $initial_state `:` type($initial_state) `)`
    | `cu_seqlens` `(` $cu_seqlens `:` type($cu_seqlens) `)`
  }];
  string typesFormat = [{
    attr-dict `:` type($q) `,` type($k) `,` type($v) `,` type($g) `,` type($beta)
  }];
  string backwardFormat = inputsFormat # "`,` $d_output oilist(" # optionsFormat # [{
    | `d_final_state` `(` $d_final_state `:` type($d_final_state) `)`)
  }] # typesFormat;
}

def Gdn_ChunkGatedDeltaRuleOp : Gdn_DeltaRuleOp<"chunk_gated_delta_rule", [
    Pure, AllTypesMatch<["v", "output"]>]> {
  let summary = "The gated delta rule, computed a chunk of tokens at a time";
  let description = [{
    `q` and `k` have the shape `[B, T, H, K]`, `v` `[B, T, HV, V]`, and `g` and
    `beta` `[B, T, HV]`. `K` and `V` are at most 256, and value head `h` reads
    the q/k head `h / (HV / H)`. For each sequence and value head, with a state
    `S` of shape `[K, V]`:

        S = exp(g[t]) * S
        S = S + beta[t] * outer(k[t], v[t] - k[t] S)
        output[t] = scale * q[t] S

    A `g` of the shape `[B, T, HV, K]` makes it Kimi Delta Attention: row `d` of
    `S` decays by `exp(g[t, d])`. Such gates must not be positive.

    `scale` defaults to `K^-1/2`. States have the shape `[N, HV, K, V]`, or
    `[N, HV, V, K]` with `state_v_first`, and start at zero without
    `initial_state`. These activations can be fused:

    | With | The input is replaced by |
    |---|---|
    | `qk_l2norm` | `q / sqrt(sum(q^2) + 1e-6)`, and the same for `k` |
    | `a_log`, of `[HV]`, and if given `dt_bias`, of the shape of `g[b, t]` | `-exp(a_log) * softplus(g + dt_bias)` |
    | Those and a negative `lower_bound` | `lower_bound * sigmoid(exp(a_log) * (g + dt_bias))` |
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
  let arguments = !con(inputs, options);
  let results = outputs;
  let hasSegments = 1;
  let backward = "gated_delta_rule_backward";
  let assemblyFormat = inputsFormat # "oilist(" # optionsFormat # ")" # typesFormat
                     # "`->` type($output) (`,` type($final_state)^)?";
}

def Gdn_GatedDeltaRuleBackwardOp : Gdn_DeltaRuleOp<"gated_delta_rule_backward",
    Gdn_BackwardTraits # [AllTypesMatch<["v", "d_output"]>]> {
  let summary = "The gradients of the gated delta rule, chunked or recurrent";
  let description = [{
    Gives the gradients of `q`, `k`, `v`, `g` and `beta`, as they were before any
    fused activation, and then of `a_log`, `dt_bias` and `initial_state` if it
    has them. `d_final_state` is zero if absent. The states are computed again
    from the inputs, so the forward op saves nothing.

    Rows after the last boundary get zeros, and add nothing to any gradient. The
    gradients of `q` and `k` are summed over the value heads that share them in
    f32 and in order, and the sum is rounded to the result's type. The `wgmma`
    schedule may first round each head's share to that type. With `det`, those of
    `a_log` and `dt_bias` are exact sums of one f32 part for each chunk, so they
    depend only on the set of sequences.

    With `limbs`, the gradients of parameters are left unrounded, as
    `gdn.round_limbs` takes them: i64, with a leading dimension of 11.

        %dq, %dk, %dv, %dg, %dbeta, %dh = gdn.gated_delta_rule_backward #gdn.determinism<det>
            %q, %k, %v, %g, %beta, %do initial_state(%h : tensor<?x4x64x128xf32>) {qk_l2norm}
            : tensor<?x?x2x64xbf16>, tensor<?x?x2x64xbf16>, tensor<?x?x4x128xbf16>,
              tensor<?x?x4xf32>, tensor<?x?x4xbf16>
  }];
  let arguments = !con(backwardInputs, (ins UnitAttr:$limbs));
  let results = Gdn_Gradients;
  let hasSegments = 1;
  let assemblyFormat = backwardFormat;
}

#endif // GDN_DIALECT_GDN_IR_DELTARULEOPS_TD
