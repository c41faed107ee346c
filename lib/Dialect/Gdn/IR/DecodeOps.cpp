// Verifiers of the recurrent delta rule and of the convolution's update.

#include "Verification.h"

using namespace mlir;
using namespace gdn;

/// Without slots, a pool has one state for each sequence.
static Dim getPoolSize(Value slots) {
  return slots ? Dim{"P", true} : kSequences;
}

LogicalResult RecurrentGatedDeltaRuleOp::verify() {
  ShapeChecker shapes(*this);
  if (failed(verifyDeltaRule(*this, shapes)) ||
      failed(verifyStates(*this, shapes, "final_state", getFinalState())) ||
      failed(verifyStates(*this, shapes, "pool", getPool(),
                          getPoolSize(getSlots()))) ||
      failed(shapes.check("slots", getSlots(), kSequences)))
    return failure();
  if (getPool() && (getInitialState() || getFinalState()))
    return emitOpError("keeps its states in 'pool', and so takes no "
                       "'initial_state' and gives no final state");
  if (getSlots() && !getPool())
    return emitOpError("takes 'slots' only together with 'pool'");
  return success();
}

LogicalResult CausalConv1dUpdateOp::verify() {
  ShapeChecker shapes(*this);
  return failure(failed(verifyConv(*this, shapes)) ||
                 failed(verifyStates(*this, shapes, "pool", getPool(),
                                     getPoolSize(getSlots()))) ||
                 failed(shapes.check("slots", getSlots(), kSequences)) ||
                 failed(shapes.check("positions", getPositions(), kSequences)));
}
