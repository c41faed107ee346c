// Turns the structs of gdn/Operators.h into descriptions, member by member.

#include "gdn/Runtime/Failure.h"
#include "gdn/Signature/Description.h"

using namespace gdn;
using signature::Description;
using signature::Name;

/// Any other size would not even parse.
static int64_t requirePositive(Name member, int64_t size) {
  if (size <= 0)
    throwIfFailed(makeFailure(ErrorKind::InvalidArgument,
                              "'{0}' must be positive, but is {1}", member,
                              size));
  return size;
}

//===----------------------------------------------------------------------===//
// Convolution
//===----------------------------------------------------------------------===//

static Description start(Name name, const CausalConv1d &op) {
  Description described(signature::get(name), op.deterministic);
  described.size("D") = requirePositive("channels", op.channels);
  described.size("W") = requirePositive("width", op.width);
  described.size("S") = op.stateLength
                            ? requirePositive("stateLength", op.stateLength)
                            : op.width - 1;
  return described.with("x", op.dtype)
      .with("weight", op.weightType.value_or(op.dtype))
      .with("bias", op.biasType)
      .with("cu_seqlens", op.cuSeqlensType)
      .with("silu", op.silu);
}

static Description describe(const CausalConv1d &op) {
  return start("causal_conv1d", op)
      .with("initial_state", op.initialStateType)
      .with("final_state", op.finalStateType)
      .with(op.tiling);
}

static Description describe(const CausalConv1dBackward &op) {
  return start("causal_conv1d_backward", op.forward)
      .with("initial_state", op.forward.initialStateType)
      .with("dfinal_state", op.forward.finalStateType)
      .with("dx", op.wantsX)
      .with("dweight", op.wantsWeight)
      .with("dbias", op.wantsBias)
      .with("dinitial_state", op.wantsInitialState)
      .with("limbs", op.limbs)
      .with(op.tiling);
}

static Description describe(const CausalConv1dUpdate &op) {
  if (op.conv.initialStateType || op.conv.finalStateType)
    throw Error(ErrorKind::InvalidArgument,
                "an update keeps its states in a pool, so set 'poolType' in "
                "place of 'initialStateType' and 'finalStateType'");
  return start("causal_conv1d_update", op.conv)
      .with("pool", op.poolType.value_or(op.conv.dtype))
      .with("slots", op.slotsType)
      .with("positions", op.positionsType)
      .with("fresh_at_zero", op.freshAtZero)
      .with(op.conv.tiling);
}

//===----------------------------------------------------------------------===//
// Gated delta rule
//===----------------------------------------------------------------------===//

/// With what the rule and its fold have in common.
static Description startStates(Name name, const auto &op, int64_t segment) {
  Description described(signature::get(name), op.deterministic, segment);
  described.size("HV") = requirePositive("valueHeads", op.valueHeads);
  described.size("K") = requirePositive("keySize", op.keySize);
  described.size("V") = requirePositive("valueSize", op.valueSize);
  return described.with("initial_state", op.initialStateType)
      .with("cu_seqlens", op.cuSeqlensType)
      .with("state_v_first", op.stateVFirst);
}

static Description start(Name name, const ChunkGatedDeltaRule &op) {
  requirePositive("keyHeads", op.keyHeads);
  Description described = startStates(name, op, op.segment);
  described.size("H") = op.keyHeads;
  described.hasOptionalDims = op.channelGates;
  return described.with("q", op.dtype)
      .with("g", op.gateType)
      .with("beta", op.betaType.value_or(op.dtype))
      .with("scale", op.hasScale)
      .with("A_log", op.aLogType)
      .with("dt_bias", op.dtBiasType)
      .withConstant("lower_bound", op.lowerBound)
      .with("qk_l2norm", op.qkL2Norm)
      .with("beta_sigmoid", op.betaSigmoid)
      .with("allow_neg_eigval", op.allowNegEigval);
}

static Description describe(const ChunkGatedDeltaRule &op,
                            Name name = "chunk_gated_delta_rule") {
  return start(name, op).with("final_state", op.hasFinalState).with(op.tiling);
}

static Description describe(const RecurrentGatedDeltaRule &op) {
  return describe(op.rule, "recurrent_gated_delta_rule")
      .with("pool", op.poolType)
      .with("slots", op.slotsType);
}

static Description describe(const ExtendDeltaRule &op) {
  return describe(op.rule, "extend_delta_rule")
      .with("pool", DType::U8)
      .with("slots", op.slotsType)
      .with("positions", op.positionsType)
      .withCount("max_rollback", op.maxRollback);
}

size_t Jit::getSlotBytes(const ExtendDeltaRule &op,
                         const CompileOptions &options) const {
  return signature::getSlotBytes(*this, describe(op), options);
}

static Description describe(const GatedDeltaRuleBackward &op) {
  return start("gated_delta_rule_backward", op.forward)
      .with("dfinal_state", op.forward.hasFinalState)
      .with("dq", op.wantsQ)
      .with("dk", op.wantsK)
      .with("dv", op.wantsV)
      .with("dg", op.wantsG)
      .with("dbeta", op.wantsBeta)
      .with("dA_log", op.wantsALog)
      .with("ddt_bias", op.wantsDtBias)
      .with("dinitial_state", op.wantsInitialState)
      .with("limbs", op.limbs)
      .with(op.tiling);
}

//===----------------------------------------------------------------------===//
// The stages of context parallelism
//===----------------------------------------------------------------------===//

static Description describe(const DeltaRuleSummary &op) {
  return start("delta_rule_summary", op.rule)
      .with("transition", op.wantsTransition)
      .with(op.rule.tiling);
}

static Description describe(const DeltaRuleSummaryBackward &op) {
  return start("delta_rule_summary_backward", op.forward)
      .with("dfinal_state", op.forward.hasFinalState)
      .with(op.tiling);
}

static Description describe(const DeltaRuleFold &op) {
  return startStates("delta_rule_fold", op, 0).with("reverse", op.reverse);
}

static Description describe(const RoundLimbs &op) {
  Description described(signature::get("round_limbs"), true);
  described.size("L") = signature::kLimbCount;
  return described.with("limbs", DType::I64).with("sum", op.dtype);
}

// The list of a struct's members stops the build when it gains one, which
// `describe` must then pass on.
#define GDN_FRONT(Struct, ...)                                                 \
  std::string gdn::toIR(const Struct &op) {                                    \
    [[maybe_unused]] const auto &[__VA_ARGS__] = op;                           \
    return describe(op).toIR();                                                \
  }                                                                            \
  Program Jit::compile(const Struct &op, const CompileOptions &options)        \
      const {                                                                  \
    return signature::compile(*this, describe(op), options);                   \
  }

GDN_FRONT(CausalConv1d, d, w, x, weight, bias, first, last, edges, s, silu, det,
          tiling)
GDN_FRONT(CausalConv1dBackward, forward, x, weight, bias, first, tiling, limbs)
GDN_FRONT(CausalConv1dUpdate, conv, pool, slots, positions, fresh)
GDN_FRONT(ChunkGatedDeltaRule, h, hv, k, v, q, g, beta, scale, aLog, dtBias,
          first, edges, last, norm, sigmoid, negative, layout, det, tiling,
          segment, channels, bound)
GDN_FRONT(DeltaRuleFold, hv, k, v, first, edges, reverse, layout, det)
GDN_FRONT(DeltaRuleSummary, rule, transition)
GDN_FRONT(DeltaRuleSummaryBackward, forward, tiling)
GDN_FRONT(ExtendDeltaRule, rule, rollback, slots, positions)
GDN_FRONT(GatedDeltaRuleBackward, forward, q, k, v, g, beta, aLog, dtBias,
          first, tiling, limbs)
GDN_FRONT(RecurrentGatedDeltaRule, rule, pool, slots)
GDN_FRONT(RoundLimbs, dtype)
