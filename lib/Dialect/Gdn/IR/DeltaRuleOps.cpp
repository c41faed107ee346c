// What the delta rule's ops require beyond their signatures.

#include "gdn/Dialect/Gdn/IR/Gdn.h"

using namespace mlir;
using namespace gdn;

LogicalResult gdn::verifyDeltaRule(Operation *operation) {
  auto op = cast<DeltaRuleOperator>(operation);
  if (op.getDtBias() && !op.getALog())
    return op.emitOpError("takes 'dt_bias' only together with 'a_log'");
  if (op.getDtBias() &&
      op.getDtBias().getType().getRank() != op.getG().getType().getRank() - 2)
    return op.emitOpError("needs 'dt_bias' as ")
           << (op.hasChannelGates() ? "[HV, K]" : "[HV]") << ", since 'g' is "
           << op.getG().getType() << ", got " << op.getDtBias().getType();
  if (FloatAttr bound = op.getLowerBoundAttr()) {
    if (!op.getALog())
      return op.emitOpError("takes 'lower_bound' only together with 'a_log'");
    if (!bound.getValue().isFiniteNonZero() || !bound.getValue().isNegative())
      return op.emitOpError("needs a finite, negative 'lower_bound', got ")
             << bound.getValueAsDouble();
  }
  if (op.getAllowNegEigval() && !op.getBetaSigmoid())
    return op.emitOpError(
        "takes 'allow_neg_eigval' only together with 'beta_sigmoid'");
  return success();
}

LogicalResult RecurrentGatedDeltaRuleOp::verify() {
  if (getPool() && (getInitialState() || getFinalState()))
    return emitOpError("keeps its states in 'pool', and so takes no "
                       "'initial_state' and gives no final state");
  if (getSlots() && !getPool())
    return emitOpError("takes 'slots' only together with 'pool'");
  return success();
}

LogicalResult ExtendDeltaRuleOp::verify() {
  // A step may carry the state through all these tokens.
  constexpr int64_t kMaxRollback = 256;
  if (getDeterminism() != DeterminismAttr::get(getContext(), Mode::Det))
    return emitOpError("gives the bits of the uncut chunked form, and so is "
                       "'det' with no 'segment'");
  if (getRollback() < 0 || getRollback() > kMaxRollback)
    return emitOpError("needs a 'max_rollback' from 0 to ")
           << kMaxRollback << ", got " << getRollback();
  return success();
}

static LogicalResult verifySummary(Operator op) {
  if (op.getDeterminism().getSegment())
    return op.emitOpError(
        "takes no 'segment', since each of its sequences is one");
  return success();
}

LogicalResult DeltaRuleSummaryOp::verify() { return verifySummary(*this); }

LogicalResult DeltaRuleSummaryBackwardOp::verify() {
  return verifySummary(*this);
}
