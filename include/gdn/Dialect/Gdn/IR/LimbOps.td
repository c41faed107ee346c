// Exact sums that span several calls.

#ifndef GDN_DIALECT_GDN_IR_LIMBOPS_TD
#define GDN_DIALECT_GDN_IR_LIMBOPS_TD

include "gdn/Dialect/Gdn/IR/GdnBase.td"

def Gdn_RoundLimbsOp : Gdn_BaseOp<"round_limbs", [Pure]> {
  let summary = "Rounds exact sums";
  let description = [{
    `limbs` has the shape `[11, C]`, and holds `C` sums. Row `k` below 9 counts
    units of `2^(32 k - 149)`, and rows 9 and 10 the infinities of each sign, a
    NaN being one of each. So the limbs of several calls can be added as
    integers, in any order, up to 2^31 terms in all. Each sum is rounded once,
    to nearest even.

        %dw = gdn.round_limbs %limbs : tensor<11x?xi64> -> tensor<?xbf16>
  }];
  let arguments = (ins Gdn_Tensor<"Integers", "L C", "", [I64]>:$limbs);
  let results = (outs Gdn_Output<"C", "sum">:$output);
  let dynamicDims = "C";
  let limits = [Gdn_Limit<"L", 11, 11, "needs 'limbs' to have {most} rows, got {L}">];
  let assemblyFormat = "$limbs attr-dict `:` type($limbs) `->` type($output)";
}

#endif // GDN_DIALECT_GDN_IR_LIMBOPS_TD
