// The stages of the delta rule over segments, for callers that run them apart.

#ifndef GDN_DIALECT_GDN_IR_SEGMENTOPS_TD
#define GDN_DIALECT_GDN_IR_SEGMENTOPS_TD

include "gdn/Dialect/Gdn/IR/DeltaRuleOps.td"

/// What passes from one stage to another says which mode made it.
class Gdn_Staged<string kind, string dims, string alias = "">
    : Gdn_Tensor<kind, dims, alias, [F32]> {
  let carriesMode = 1;
}

def Gdn_DeltaRuleSummaryOp : Gdn_DeltaRuleOp<"delta_rule_summary", [Pure]> {
  let summary = "What a segment does to the state";
  let description = [{
    Takes the operands of `gdn.chunk_gated_delta_rule`, but each sequence is one
    segment of a document. A segment acts on a `[K, V]` state as

        S_end = M S_start + H

    `transition` is `M`, of the shape `[N, HV, K, K]`: the final state from the
    identity with `v = 0`. It is computed only if it is used. `state` is the
    final state from `initial_state`, and so `H` where that is zero or absent.
    Neither depends on `q` or `scale`. Their types carry the op's mode.

    This op, `gdn.delta_rule_fold`, and then `gdn.chunk_gated_delta_rule` from
    the folded states give the bits of one call with `segment` set. The first
    segment of a document starts from the document's initial state and needs no
    `M`, the last needs no summary, and the others start from zero.

        %m, %h = gdn.delta_rule_summary #gdn.determinism<det> %q, %k, %v, %g, %beta
            : tensor<?x?x2x64xbf16>, tensor<?x?x2x64xbf16>, tensor<?x?x4x128xbf16>,
              tensor<?x?x4xf32>, tensor<?x?x4xbf16>
            -> tensor<?x4x64x64xf32, #gdn.determinism<det>>,
               tensor<?x4x64x128xf32, #gdn.determinism<det>>
  }];
  let arguments = !con(inputs, options);
  let results = (outs Gdn_Staged<"Output", "N HV K K">:$transition,
                      Gdn_Staged<"Output", "N HV K V">:$state);
  let hasVerifier = 1;
  let assemblyFormat = inputsFormat # "oilist(" # optionsFormat # ")" # typesFormat
                     # "`->` type($transition) `,` type($state)";
}

def Gdn_DeltaRuleSummaryBackwardOp : Gdn_DeltaRuleOp<"delta_rule_summary_backward", [
    Pure, AllTypesMatch<["v", "d_output"]>]> {
  let summary = "What a segment does to the state's gradient";
  let description = [{
    The mirror image of `gdn.delta_rule_summary`, on the operands of
    `gdn.gated_delta_rule_backward`. A segment acts on the gradient as

        dS_start = transpose(M) dS_end + G

    `d_state` is the gradient before the segment, given `d_final_state` after it,
    and so `G` where that is zero or absent. It depends on neither `v` nor
    `initial_state`, and its type carries the op's mode. The last segment of a
    document takes the document's `d_final_state`, the first needs no summary,
    and the others take zero.

        %ds = gdn.delta_rule_summary_backward #gdn.determinism<det> %q, %k, %v, %g, %beta, %do
            : tensor<?x?x2x64xbf16>, tensor<?x?x2x64xbf16>, tensor<?x?x4x128xbf16>,
              tensor<?x?x4xf32>, tensor<?x?x4xbf16>
            -> tensor<?x4x64x128xf32, #gdn.determinism<det>>
  }];
  let arguments = backwardInputs;
  let results = (outs Gdn_Staged<"Gradient", "N HV K V", "dstate">:$d_state);
  let hasVerifier = 1;
  let assemblyFormat = backwardFormat # "`->` type($d_state)";
}

def Gdn_DeltaRuleFoldOp : Gdn_StatesOp<"delta_rule_fold", [
    Pure, AllTypesMatch<["summaries", "states"]>]> {
  let summary = "The state with which each segment is entered";
  let description = [{
    Segments take the place of tokens here, so `T` and `cu_seqlens` count
    segments. `summaries` has the shape `[B, T, HV, K, V]`, or `[B, T, HV, V, K]`
    with `state_v_first`, and `transitions` `[B, T, HV, K, K]`. Both types carry
    the op's mode. For each head of a document of `n` segments:

        states[0]     = initial_state, or zero
        states[1]     = summaries[0]
        states[t + 1] = transitions[t] states[t] + summaries[t]    for 0 < t < n - 1

    Nothing else is read. With `reverse` the segments are counted from the last,
    and the transitions are transposed. That turns the backward's summaries, with
    `d_final_state` as `initial_state`, into the gradient after each segment.

    An element starts from its summary and adds its terms in f32, in ascending
    order: one at a time on a CPU, and as `tile.dot` does on tensor cores. So its
    bits do not depend on the call's other heads or documents.

        %s = gdn.delta_rule_fold #gdn.determinism<det> %h, %m {reverse}
            : tensor<?x?x4x64x128xf32, #gdn.determinism<det>>,
              tensor<?x?x4x64x64xf32, #gdn.determinism<det>>
  }];
  let arguments = (ins
    Gdn_DeterminismAttr:$determinism, Gdn_Staged<"Variable", "B T HV K V">:$summaries,
    Gdn_Staged<"Variable", "B T HV K K">:$transitions,
    Optional<Gdn_Variable<"N HV K V">>:$initial_state, Optional<Gdn_Boundaries>:$cu_seqlens,
    UnitAttr:$reverse, UnitAttr:$state_v_first, OptionalAttr<Gdn_ScheduleAttr>:$schedule);
  let results = (outs Gdn_Staged<"Output", "B T HV K V">:$states);
  let assemblyFormat = [{
    qualified($determinism) $summaries `,` $transitions
    oilist(`initial_state` `(` $initial_state `:` type($initial_state) `)`
         | `cu_seqlens` `(` $cu_seqlens `:` type($cu_seqlens) `)`)
    attr-dict `:` type($summaries) `,` type($transitions)
  }];
  let extraClassDeclaration = [{
    int64_t getValueHeads() { return getSummaries().getType().getDimSize(2); }
    int64_t getKeySize() { return getTransitions().getType().getDimSize(3); }
    int64_t getValueSize() {
      return getSummaries().getType().getDimSize(getStateVFirst() ? 3 : 4);
    }
  }];
}

#endif // GDN_DIALECT_GDN_IR_SEGMENTOPS_TD
