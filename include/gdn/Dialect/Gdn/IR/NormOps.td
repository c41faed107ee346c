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

class Gdn_GatedNormOp<string mnemonic, list<Trait> traits> : Gdn_NormOp<mnemonic, traits> {
  dag inputs = !con(input, (ins Gdn_Variable<"B T H D">:$gate, Gdn_Parameter<"D">:$weight,
                                UnitAttr:$sigmoid));
  string inputsFormat = "qualified($determinism) $input `,` $gate `,` $weight";
  string typesFormat = optionsFormat # "`,` type($gate) `,` type($weight)";
}

def Gdn_GatedRmsNormOp : Gdn_GatedNormOp<"gated_rms_norm", [
    Pure, AllTypesMatch<["input", "output"]>]> {
  let summary = "RMS norm of each row, times a weight and an activated gate";
  let description = [{
    `input` and `gate` have the shape `[B, T, H, D]`, and `weight` `[D]`. For
    each row `x` of `input`, and the same row `z` of `gate`:

        output = x / sqrt(mean(x^2) + eps) * weight * z * sigmoid(z)

    With `sigmoid`, the gate's factor is `sigmoid(z)` alone. `eps` defaults to
    1e-6. The arithmetic is f32, and the result is rounded once. A row's bits
    depend on that row alone, so packed rows need no boundaries.

        %y = gdn.gated_rms_norm #gdn.determinism<det> %x, %z, %w
            : tensor<?x?x4x128xbf16>, tensor<?x?x4x128xbf16>, tensor<128xf32>
  }];
  let arguments = !con(inputs, options);
  let results = output;
  let backward = "gated_rms_norm_backward";
  let assemblyFormat = inputsFormat # typesFormat;
}

def Gdn_GatedRmsNormBackwardOp : Gdn_GatedNormOp<"gated_rms_norm_backward",
    Gdn_BackwardTraits # [AllTypesMatch<["input", "d_output"]>]> {
  let summary = "The gradients of `gdn.gated_rms_norm`";
  let description = [{
    Gives the gradients of `input`, `gate` and `weight`. The first two are
    computed in f32 and rounded once. With `det`, that of `weight` is the exact
    sum of one f32 term for each row, rounded once. So it depends only on the set
    of rows: not on their order, nor on `B`, `T` and `H`. With `limbs` it is left
    unrounded, as `gdn.round_limbs` takes it.

        %dx, %dz, %dw = gdn.gated_rms_norm_backward #gdn.determinism<det> %x, %z, %w, %dy
            {sigmoid} : tensor<?x?x4x128xbf16>, tensor<?x?x4x128xbf16>, tensor<128xf32>
  }];
  let arguments = !con(inputs, gradient, options, (ins UnitAttr:$limbs));
  let results = Gdn_Gradients;
  let assemblyFormat = inputsFormat # " `,` $d_output" # typesFormat;
}

#endif // GDN_DIALECT_GDN_IR_NORMOPS_TD
