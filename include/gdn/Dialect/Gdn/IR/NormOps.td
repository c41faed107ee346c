// Norms along the last dimension, and their backwards.

#ifndef GDN_DIALECT_GDN_IR_NORMOPS_TD
#define GDN_DIALECT_GDN_IR_NORMOPS_TD

include "gdn/Dialect/Gdn/IR/GdnBase.td"

class Gdn_NormOp<string mnemonic, list<Trait> traits>
    : Gdn_BaseOp<mnemonic, traits # [Gdn_OperatorInterface, Gdn_NormInterface]> {
  dag input = (ins Gdn_DeterminismAttr:$determinism, Gdn_Variable<"B T H D", "x">:$input);
  dag gradient = (ins Gdn_Gradient<"B T H D", "dy">:$d_output);
  dag options = (ins Optional<Gdn_Scalar<>>:$eps, OptionalAttr<Gdn_ScheduleAttr>:$schedule);
  dag output = (outs Gdn_Output<"B T H D", "y">:$output);
  string optionsFormat = " (`eps` `(` $eps^ `)`)? attr-dict `:` type($input) ";
}

def Gdn_L2NormOp : Gdn_NormOp<"l2norm", [Pure]> {
  let summary = "Scales each row to unit length";
  let description = [{
    For each row `x` of `D` elements in an `input` of the shape `[B, T, H, D]`:

        output = x / sqrt(sum(x^2) + eps)

    `eps` defaults to 1e-6. The arithmetic is f32, and the result is rounded
    once. A row's bits depend on that row alone.

        %y = gdn.l2norm #gdn.determinism<det> %x
            : tensor<?x?x4x128xbf16> -> tensor<?x?x4x128xf32>
  }];
  let arguments = !con(input, options);
  let results = output;
  let backward = "l2norm_backward";
  let assemblyFormat = "qualified($determinism) $input" # optionsFormat # "`->` type($output)";
}

def Gdn_L2NormBackwardOp : Gdn_NormOp<"l2norm_backward", Gdn_BackwardTraits> {
  let summary = "The gradient of `gdn.l2norm`";
  let description = [{
    Gives the gradient of `input`. It is computed in f32 and rounded once.

        %dx = gdn.l2norm_backward #gdn.determinism<det> %x, %dy
            : tensor<?x?x4x128xbf16>, tensor<?x?x4x128xf32>
  }];
  let arguments = !con(input, gradient, options);
  let results = Gdn_Gradients;
  let assemblyFormat = "qualified($determinism) $input `,` $d_output" # optionsFormat
                     # "`,` type($d_output)";
}

#endif // GDN_DIALECT_GDN_IR_NORMOPS_TD
