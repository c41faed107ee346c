// The causal convolution and its backward.

#ifndef GDN_DIALECT_GDN_IR_CONVOPS_TD
#define GDN_DIALECT_GDN_IR_CONVOPS_TD

include "gdn/Dialect/Gdn/IR/GdnBase.td"

class Gdn_ConvOp<string mnemonic, list<Trait> traits>
    : Gdn_Op<mnemonic, traits # [Gdn_ConvInterface]> {
  dag inputs = (ins
    Gdn_DeterminismAttr:$determinism, Gdn_Variable<"B T D", "x">:$input,
    Gdn_Parameter<"D W">:$weight);
  let limits = [
    Gdn_Limit<"W", 2, 8, "needs a filter width from {least} to {most}, got {W}">,
    Gdn_Limit<"S", -1, 64, "needs '{source}' to hold from {least} to {most} tokens, got {S}", "W">
  ];
}

def Gdn_CausalConv1dOp : Gdn_ConvOp<"causal_conv1d", [Pure, AllTypesMatch<["input", "output"]>]> {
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
  let arguments = !con(inputs, (ins
    Optional<Gdn_Parameter<"D">>:$bias, Optional<Gdn_Variable<"N D S">>:$initial_state,
    Optional<Gdn_Boundaries>:$cu_seqlens, UnitAttr:$silu,
    OptionalAttr<Gdn_ScheduleAttr>:$schedule));
  let results = (outs Gdn_Output<"B T D", "y">:$output, Optional<Gdn_Output<"N D S">>:$final_state);
  let backward = "causal_conv1d_backward";
  let assemblyFormat = [{
    qualified($determinism) $input `,` $weight
    oilist(`bias` `(` $bias `:` type($bias) `)`
         | `initial_state` `(` $initial_state `:` type($initial_state) `)`
         | `cu_seqlens` `(` $cu_seqlens `:` type($cu_seqlens) `)`)
    attr-dict `:` type($input) `,` type($weight)
    `->` type($output) (`,` type($final_state)^)?
  }];
}

def Gdn_CausalConv1dBackwardOp : Gdn_ConvOp<"causal_conv1d_backward",
    Gdn_BackwardTraits # [AllTypesMatch<["input", "d_output"]>]> {
  let summary = "The gradients of `gdn.causal_conv1d`";
  let description = [{
    Gives the gradients of `input` and `weight`, and then of `bias` and
    `initial_state` if it has them. `d_final_state` is zero if absent. Rows after
    the last boundary get zeros, and add nothing to any gradient.

    An element of the input's gradient is summed in f32 and rounded once. With
    `det`, the gradients of `weight` and `bias` are exact sums of f32 parts that
    each belong to one sequence, so they depend only on the set of sequences.
    With `limbs`, the gradients of parameters are left unrounded, as
    `gdn.round_limbs` takes them: i64, with a leading dimension of 11.

        %dx, %dw, %db = gdn.causal_conv1d_backward #gdn.determinism<det> %x, %w, %dy
            bias(%b : tensor<512xf32>) {silu} : tensor<?x?x512xbf16>, tensor<512x4xbf16>
  }];
  let arguments = !con(inputs, (ins
    Gdn_Gradient<"B T D", "dy">:$d_output, Optional<Gdn_Parameter<"D">>:$bias,
    Optional<Gdn_Variable<"N D S">>:$initial_state,
    Optional<Gdn_Gradient<"N D S", "dfinal_state">>:$d_final_state,
    Optional<Gdn_Boundaries>:$cu_seqlens, UnitAttr:$silu,
    OptionalAttr<Gdn_ScheduleAttr>:$schedule, UnitAttr:$limbs));
  let results = Gdn_Gradients;
  let assemblyFormat = [{
    qualified($determinism) $input `,` $weight `,` $d_output
    oilist(`bias` `(` $bias `:` type($bias) `)`
         | `initial_state` `(` $initial_state `:` type($initial_state) `)`
         | `d_final_state` `(` $d_final_state `:` type($d_final_state) `)`
         | `cu_seqlens` `(` $cu_seqlens `:` type($cu_seqlens) `)`)
    attr-dict `:` type($input) `,` type($weight)
  }];
}

#endif // GDN_DIALECT_GDN_IR_CONVOPS_TD
