// The causal convolution and its backward.

#ifndef GDN_DIALECT_GDN_IR_CONVOPS_TD
#define GDN_DIALECT_GDN_IR_CONVOPS_TD

include "gdn/Dialect/Gdn/IR/GdnBase.td"

def Gdn_CausalConv1dOp : Gdn_Op<"causal_conv1d", [
    Pure, Gdn_ConvInterface, AllTypesMatch<["input", "output"]>]> {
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
}

def Gdn_CausalConv1dBackwardOp : Gdn_Op<"causal_conv1d_backward", [
    Pure, Gdn_ConvInterface, InferTypeOpAdaptor, AllTypesMatch<["input", "d_output"]>]> {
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
  let arguments = (ins
    Gdn_DeterminismAttr:$determinism, Gdn_Floats<3>:$input, Gdn_Floats<2>:$weight,
    Gdn_Floats<3>:$d_output, Optional<Gdn_Floats<1>>:$bias,
    Optional<Gdn_Floats<3>>:$initial_state, Optional<Gdn_Floats<3>>:$d_final_state,
    Optional<Gdn_Boundaries>:$cu_seqlens, UnitAttr:$silu,
    OptionalAttr<Gdn_ScheduleAttr>:$schedule, UnitAttr:$limbs);
  let results = (outs Variadic<AnyRankedTensor>:$gradients);
  let assemblyFormat = [{
    qualified($determinism) $input `,` $weight `,` $d_output
    oilist(`bias` `(` $bias `:` type($bias) `)`
         | `initial_state` `(` $initial_state `:` type($initial_state) `)`
         | `d_final_state` `(` $d_final_state `:` type($d_final_state) `)`
         | `cu_seqlens` `(` $cu_seqlens `:` type($cu_seqlens) `)`)
    attr-dict `:` type($input) `,` type($weight)
  }];
  let extraClassDeclaration = [{
    struct Gradients {
      ::mlir::Value input, weight, bias, initialState;
    };
    /// The results; one that is absent or has no use is null.
    Gradients getUsedGradients();
  }];
}

#endif // GDN_DIALECT_GDN_IR_CONVOPS_TD
