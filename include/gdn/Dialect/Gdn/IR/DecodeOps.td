// The ops that serve a model: a few tokens a call, on states that last.

#ifndef GDN_DIALECT_GDN_IR_DECODEOPS_TD
#define GDN_DIALECT_GDN_IR_DECODEOPS_TD

include "gdn/Dialect/Gdn/IR/ConvOps.td"
include "gdn/Dialect/Gdn/IR/DeltaRuleOps.td"

def Gdn_RecurrentGatedDeltaRuleOp : Gdn_DeltaRuleOp<"recurrent_gated_delta_rule", [
    AllTypesMatch<["v", "output"]>]> {
  let summary = "The gated delta rule, computed token by token";
  let description = [{
    The operands and the formula are those of `gdn.chunk_gated_delta_rule`. No
    token's values reach an earlier output, and with f32 states the bits do not
    depend on how a sequence is shared out over calls.

    A `pool` of `P` states takes the place of `initial_state` and the final
    state. Sequence `n` starts from the state `slots[n]`, or `n` without `slots`,
    and leaves its own there. The slot -1 is padding: it gives zeros and touches
    no state. The other slots are distinct and from 0 to `P - 1`. Slots that
    break this rule are refused if the host can read them. Otherwise a sequence
    whose slot is outside the pool or repeated gives NaN and touches no state.

        %o = gdn.recurrent_gated_delta_rule #gdn.determinism<det> %q, %k, %v, %g, %beta
            pool(%states : memref<?x4x64x128xf32>) slots(%slots : tensor<?xi32>) {qk_l2norm}
            : tensor<?x?x2x64xbf16>, tensor<?x?x2x64xbf16>, tensor<?x?x4x128xbf16>,
              tensor<?x?x4xf32>, tensor<?x?x4xbf16>
            -> tensor<?x?x4x128xbf16>
  }];
  let arguments = !con(inputs, options, (ins
    Arg<Optional<Gdn_Pool<"P HV K V">>, "", [MemRead, MemWrite]>:$pool,
    Optional<Gdn_Integers<"N">>:$slots));
  let results = outputs;
  let backward = "gated_delta_rule_backward";
  let hasVerifier = 1;
  let assemblyFormat = inputsFormat # "oilist(" # optionsFormat # [{
    | `pool` `(` $pool `:` type($pool) `)`
    | `slots` `(` $slots `:` type($slots) `)`)
  }] # typesFormat # "`->` type($output) (`,` type($final_state)^)?";
}

def Gdn_ExtendDeltaRuleOp : Gdn_DeltaRuleOp<"extend_delta_rule", [
    AllTypesMatch<["v", "output"]>]> {
  let summary = "The chunked gated delta rule, on sequences that come in any pieces";
  let description = [{
    The operands and the formula are those of `gdn.chunk_gated_delta_rule`, and
    each output has the bits of that op on the whole sequence, with the same
    schedule and no `segment`. Sequence `n` has had `positions[n]` tokens before,
    and keeps what it needs of them in the row `slots[n]` of `pool`. Slots follow
    the rules of `gdn.recurrent_gated_delta_rule`.

    A row is plain bytes. Their number depends on the types, the sizes, the
    schedule and `max_rollback`, and the compiled program's input has it. Rows
    start at multiples of 16 bytes.

    At position 0 a sequence starts from `initial_state`, or from zero, whatever
    its slot holds. Any other position is at most the length that the last call
    left, and at most `max_rollback`, from 0 to 256, behind the greatest such
    length, which stays below 2^31. A NaN or infinity in a sequence's last
    `max_rollback` tokens reaches no earlier one. A position out of reach, or a
    slot that another layout or version wrote, is treated like a slot outside the
    pool. An empty sequence leaves its slot alone.

        %o = gdn.extend_delta_rule #gdn.determinism<det> %q, %k, %v, %g, %beta
            pool(%pool : memref<?x?xui8>) slots(%slots : tensor<?xi32>)
            positions(%positions : tensor<?xi32>) {max_rollback = 4 : i32, qk_l2norm}
            : tensor<?x?x2x64xbf16>, tensor<?x?x2x64xbf16>, tensor<?x?x4x128xbf16>,
              tensor<?x?x4xf32>, tensor<?x?x4xbf16>
            -> tensor<?x?x4x128xbf16>
  }];
  let arguments = !con(inputs, options, (ins
    Arg<Gdn_Pool<"P L", [U8]>, "", [MemRead, MemWrite]>:$pool, Gdn_Integers<"N">:$slots,
    Gdn_Integers<"N">:$positions, Gdn_Count:$max_rollback));
  let results = outputs;
  let dynamicDims = "B T N P N+1 L";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    int64_t getRollback() { return int32_t(getMaxRollback()); }
  }];
  let assemblyFormat = inputsFormat # [{
    `pool` `(` $pool `:` type($pool) `)` `slots` `(` $slots `:` type($slots) `)`
    `positions` `(` $positions `:` type($positions) `)` oilist(
  }] # optionsFormat # ")" # typesFormat # "`->` type($output) (`,` type($final_state)^)?";
}

def Gdn_CausalConv1dUpdateOp : Gdn_ConvOp<"causal_conv1d_update", [
    AllTypesMatch<["input", "output"]>]> {
  let summary = "The causal convolution, on states that are changed in place";
  let description = [{
    `output` has the bits of `gdn.causal_conv1d`. The tokens before sequence `n`
    come from the state `slots[n]`, or `n` without `slots`, of a `pool` of the
    shape `[P, D, S]`, and the sequence's last tokens are left there. Slots
    follow the rules of `gdn.recurrent_gated_delta_rule`. `S` is from `W - 1` to
    64, and a pool of a narrower type than `input` rounds what it keeps.

    A state holds the last `S` tokens, oldest first. With `positions`, which
    counts the tokens that each sequence has had so far, it is a ring instead:
    token `t` of this call goes to the column `(positions[n] + t) mod S`. A
    negative position is treated like a slot outside the pool. A position may lie
    up to `S - (W - 1)` behind the furthest one, which takes tokens back. With
    `fresh_at_zero`, the tokens before position 0 are zero, whatever the ring
    holds.

        %y = gdn.causal_conv1d_update #gdn.determinism<det> %x, %w
            pool(%states : memref<?x512x3xbf16>) slots(%slots : tensor<?xi32>) {silu}
            : tensor<?x?x512xbf16>, tensor<512x4xbf16>
  }];
  let arguments = !con(inputs, (ins
    Arg<Gdn_Pool<"P D S">, "", [MemRead, MemWrite]>:$pool, Optional<Gdn_Parameter<"D">>:$bias,
    Optional<Gdn_Integers<"N">>:$slots, Optional<Gdn_Integers<"N">>:$positions,
    Optional<Gdn_Boundaries>:$cu_seqlens, UnitAttr:$silu, UnitAttr:$fresh_at_zero,
    OptionalAttr<Gdn_ScheduleAttr>:$schedule));
  let results = (outs Gdn_Output<"B T D", "y">:$output);
  let hasVerifier = 1;
  let assemblyFormat = [{
    qualified($determinism) $input `,` $weight `pool` `(` $pool `:` type($pool) `)`
    oilist(`bias` `(` $bias `:` type($bias) `)`
         | `slots` `(` $slots `:` type($slots) `)`
         | `positions` `(` $positions `:` type($positions) `)`
         | `cu_seqlens` `(` $cu_seqlens `:` type($cu_seqlens) `)`)
    attr-dict `:` type($input) `,` type($weight)
  }];
}

#endif // GDN_DIALECT_GDN_IR_DECODEOPS_TD
