// The operators. Each reads the arguments of its namesake in
// python/gdnjit/_ops, describes them, and finds its program in the Jit's cache.

#include "Call.h"

#include <cmath>

using namespace gdn;
using namespace gdn::python;

static int64_t run(Call &call, const auto &op) {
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
                           .dtype = getType(q)};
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
  return rule;
}

static int64_t runChunkedRule(Call &call) {
  return run(call, takeForwardRule(call));
}

static int64_t runRecurrentRule(Call &call) {
  return run(call, RecurrentGatedDeltaRule{takeForwardRule(call)});
}

static int64_t runRuleUpdate(Call &call) {
  RecurrentGatedDeltaRule op{takeRule(call, "pool")};
  std::swap(op.poolType, op.rule.initialStateType);
  op.slotsType = call.takeOptionalType("slots", 1);
  return run(call, op);
}

static int64_t runRuleBackward(Call &call) {
  GatedDeltaRuleBackward op{takeForwardRule(call)};
  call.takeTensor("do", 4);
  op.forward.hasFinalState = call.takeOptionalTensor("dfinal_state", 4);
  for (bool *wanted :
       {&op.wantsQ, &op.wantsK, &op.wantsV, &op.wantsG, &op.wantsBeta,
        &op.wantsALog, &op.wantsDtBias, &op.wantsInitialState})
    *wanted = call.take<bool>();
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
                    .weightType = getType(weight)};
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

static int64_t runConv(Call &call) { return run(call, takeForwardConv(call)); }

static int64_t runConvUpdate(Call &call) {
  CausalConv1dUpdate op{takeConv(call, "pool")};
  std::swap(op.poolType, op.conv.initialStateType);
  op.slotsType = call.takeOptionalType("slots", 1);
  op.positionsType = call.takeOptionalType("positions", 1);
  return run(call, op);
}

static int64_t runConvBackward(Call &call) {
  CausalConv1dBackward op{takeForwardConv(call)};
  call.takeTensor("dy", 3);
  op.forward.finalStateType = call.takeOptionalType("dfinal_state", 3);
  for (bool *wanted :
       {&op.wantsX, &op.wantsWeight, &op.wantsBias, &op.wantsInitialState})
    *wanted = call.take<bool>();
  return run(call, op);
}

void python::addOperators(Fields &module) {
  module.Set("chunk_gated_delta_rule", exposeCall(runChunkedRule));
  module.Set("recurrent_gated_delta_rule", exposeCall(runRecurrentRule));
  module.Set("gated_delta_rule_update", exposeCall(runRuleUpdate));
  module.Set("gated_delta_rule_backward", exposeCall(runRuleBackward));
  module.Set("causal_conv1d", exposeCall(runConv));
  module.Set("causal_conv1d_update", exposeCall(runConvUpdate));
  module.Set("causal_conv1d_backward", exposeCall(runConvBackward));
}
