// The operators. Each reads its arguments, describes them, and finds its
// program in the Jit's cache. The callers are in python/gdnjit/_ops and _kcp.

#include "Call.h"

#include <tvm/ffi/dtype.h>

#include <cmath>

using namespace gdn;
using namespace gdn::python;

static ffi::Any run(Call &call, const auto &op) {
  if (call.purpose == Purpose::WriteIr)
    return toIR(op);
  return call.finish(getJit().compile(op, call.getCompileOptions()));
}

//===----------------------------------------------------------------------===//
// The delta rule
//===----------------------------------------------------------------------===//

/// The state goes by the name `state`, and its type is left as the initial one.
static ChunkGatedDeltaRule takeRule(Call &call, std::string_view state) {
  const DLTensor &q = call.takeTensor("q", 4);
  call.takeTensor("k", 4);
  const DLTensor &v = call.takeTensor("v", 4);
  ChunkGatedDeltaRule rule{.keyHeads = q.shape[2],
                           .valueHeads = v.shape[2],
                           .keySize = q.shape[3],
                           .valueSize = v.shape[3],
                           .dtype = getType(q),
                           .deterministic = call.isDeterministic()};
  rule.gateType = getType(call.takeTensor("g", 3));
  rule.betaType = getType(call.takeTensor("beta", 3));
  rule.aLogType = call.takeOptionalType("A_log", 1);
  rule.dtBiasType = call.takeOptionalType("dt_bias", 1);
  rule.initialStateType = call.takeOptionalType(state, 4);
  rule.cuSeqlensType = call.takeOptionalType("cu_seqlens", 1);
  // One program serves the default scale and any other.
  rule.hasScale = true;
  call.takeScalar("scale", 1 / std::sqrt(rule.keySize));
  for (bool *flag : {&rule.qkL2Norm, &rule.betaSigmoid, &rule.allowNegEigval,
                     &rule.stateVFirst})
    *flag = call.take<bool>();
  return rule;
}

static ChunkGatedDeltaRule takeForwardRule(Call &call) {
  ChunkGatedDeltaRule rule = takeRule(call, "initial_state");
  rule.hasFinalState = call.take<bool>();
  rule.segment = call.take<int64_t>();
  return rule;
}

static ffi::Any runChunkedRule(Call &call) {
  return run(call, takeForwardRule(call));
}

static ffi::Any runRecurrentRule(Call &call) {
  RecurrentGatedDeltaRule op{takeForwardRule(call)};
  op.rule.segment = 0; // It is for the backward.
  return run(call, op);
}

static ffi::Any runRuleUpdate(Call &call) {
  RecurrentGatedDeltaRule op{takeRule(call, "pool")};
  std::swap(op.poolType, op.rule.initialStateType);
  op.slotsType = call.takeOptionalType("slots", 1);
  return run(call, op);
}

static void takeResultGradients(Call &call, ChunkGatedDeltaRule &forward) {
  call.takeTensor("do", 4);
  forward.hasFinalState = call.takeOptionalTensor("dfinal_state", 4);
}

static ffi::Any runRuleBackward(Call &call) {
  GatedDeltaRuleBackward op{takeForwardRule(call)};
  takeResultGradients(call, op.forward);
  for (bool *wanted :
       {&op.wantsQ, &op.wantsK, &op.wantsV, &op.wantsG, &op.wantsBeta,
        &op.wantsALog, &op.wantsDtBias, &op.wantsInitialState})
    *wanted = call.take<bool>();
  op.limbs = call.take<bool>();
  return run(call, op);
}

static ffi::Any runSummary(Call &call) {
  DeltaRuleSummary op{takeRule(call, "initial_state")};
  op.wantsTransition = call.take<bool>();
  return run(call, op);
}

static ffi::Any runSummaryBackward(Call &call) {
  DeltaRuleSummaryBackward op{takeRule(call, "initial_state")};
  takeResultGradients(call, op.forward);
  return run(call, op);
}

static ffi::Any runFold(Call &call) {
  const DLTensor &summaries = call.takeTensor("summaries", 5);
  call.takeTensor("transitions", 5);
  DeltaRuleFold op{.valueHeads = summaries.shape[2],
                   .keySize = summaries.shape[3],
                   .valueSize = summaries.shape[4],
                   .deterministic = call.isDeterministic()};
  op.initialStateType = call.takeOptionalType("initial_state", 4);
  op.cuSeqlensType = call.takeOptionalType("cu_seqlens", 1);
  op.reverse = call.take<bool>();
  op.stateVFirst = call.take<bool>();
  if (op.stateVFirst)
    std::swap(op.keySize, op.valueSize);
  return run(call, op);
}

//===----------------------------------------------------------------------===//
// The convolution
//===----------------------------------------------------------------------===//

/// As in `takeRule`.
static CausalConv1d takeConv(Call &call, std::string_view state) {
  const DLTensor &x = call.takeTensor("x", 3);
  const DLTensor &weight = call.takeTensor("weight", 2);
  CausalConv1d conv{.channels = x.shape[2],
                    .width = weight.shape[1],
                    .dtype = getType(x),
                    .weightType = getType(weight),
                    .deterministic = call.isDeterministic()};
  conv.biasType = call.takeOptionalType("bias", 1);
  if (const DLTensor *tensor = call.takeOptionalTensor(state, 3)) {
    conv.initialStateType = getType(*tensor);
    conv.stateLength = tensor->shape[2];
  }
  conv.cuSeqlensType = call.takeOptionalType("cu_seqlens", 1);
  conv.silu = call.take<bool>();
  return conv;
}

static CausalConv1d takeForwardConv(Call &call) {
  CausalConv1d conv = takeConv(call, "initial_state");
  if (auto length = call.take<int64_t>()) {
    conv.stateLength = length;
    conv.finalStateType = conv.initialStateType.value_or(conv.dtype);
  }
  return conv;
}

static ffi::Any runConv(Call &call) { return run(call, takeForwardConv(call)); }

static ffi::Any runConvUpdate(Call &call) {
  CausalConv1dUpdate op{takeConv(call, "pool")};
  std::swap(op.poolType, op.conv.initialStateType);
  op.slotsType = call.takeOptionalType("slots", 1);
  op.positionsType = call.takeOptionalType("positions", 1);
  return run(call, op);
}

static ffi::Any runConvBackward(Call &call) {
  CausalConv1dBackward op{takeForwardConv(call)};
  call.takeTensor("dy", 3);
  op.forward.finalStateType = call.takeOptionalType("dfinal_state", 3);
  for (bool *wanted :
       {&op.wantsX, &op.wantsWeight, &op.wantsBias, &op.wantsInitialState})
    *wanted = call.take<bool>();
  op.limbs = call.take<bool>();
  return run(call, op);
}

//===----------------------------------------------------------------------===//
// All of them
//===----------------------------------------------------------------------===//

static ffi::Any runRoundLimbs(Call &call) {
  call.takeTensor("limbs", 2);
  std::optional<DType> dtype = fromDLPack(call.take<DLDataType>());
  if (!dtype)
    throw Error(ErrorKind::InvalidArgument, "'dtype' is not supported");
  return run(call, RoundLimbs{*dtype});
}

Fields python::makeOperators(Purpose purpose) {
  Fields operators;
  auto add = [&](const char *name, ffi::Any (*body)(Call &)) {
    operators.Set(name, exposeCall([=](Call &call) {
                    call.purpose = purpose;
                    return body(call);
                  }));
  };
  add("chunk_gated_delta_rule", runChunkedRule);
  add("recurrent_gated_delta_rule", runRecurrentRule);
  add("gated_delta_rule_update", runRuleUpdate);
  add("gated_delta_rule_backward", runRuleBackward);
  add("delta_rule_summary", runSummary);
  add("delta_rule_summary_backward", runSummaryBackward);
  add("delta_rule_fold", runFold);
  add("causal_conv1d", runConv);
  add("causal_conv1d_update", runConvUpdate);
  add("causal_conv1d_backward", runConvBackward);
  add("round_limbs", runRoundLimbs);
  return operators;
}
