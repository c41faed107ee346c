// Verifiers of the causal convolution and its backward.

#include "Verification.h"

using namespace mlir;
using namespace gdn;

static constexpr int64_t kMinWidth = 2, kMaxWidth = 8, kMaxStateLength = 64;
static constexpr Dim kChannels{"D"};

LogicalResult gdn::verifyStates(ConvOperator op, ShapeChecker &shapes,
                                StringRef name, Value states, Dim count) {
  if (!states)
    return success();
  if (failed(shapes.check(name, states, {count, kChannels, {"S"}})))
    return failure();
  int64_t length = cast<ShapedType>(states.getType()).getDimSize(2);
  if (length < op.getWidth() - 1 || length > kMaxStateLength)
    return op.emitOpError("needs '")
           << name << "' to hold from " << op.getWidth() - 1 << " to "
           << kMaxStateLength << " tokens, got " << length;
  return success();
}

LogicalResult gdn::verifyConv(ConvOperator op, ShapeChecker &shapes) {
  if (failed(verifyOptions(op)) ||
      failed(
          shapes.check("input", op.getInput(), {kBatch, kTokens, kChannels})) ||
      failed(shapes.checkSequences(op.getCuSeqlens())) ||
      failed(shapes.check("weight", op.getWeight(), {kChannels, {"W"}})) ||
      failed(shapes.check("bias", op.getBias(), {kChannels})))
    return failure();
  if (op.getWidth() < kMinWidth || op.getWidth() > kMaxWidth)
    return op.emitOpError("needs a filter width from ")
           << kMinWidth << " to " << kMaxWidth << ", got " << op.getWidth();
  return verifyStates(op, shapes, "initial_state", op.getInitialState());
}

LogicalResult CausalConv1dOp::verify() {
  ShapeChecker shapes(*this);
  if (failed(verifyConv(*this, shapes)))
    return failure();
  return verifyStates(*this, shapes, "final_state", getFinalState());
}

LogicalResult CausalConv1dBackwardOp::verify() {
  ShapeChecker shapes(*this);
  if (failed(verifyConv(*this, shapes)))
    return failure();
  return verifyStates(*this, shapes, "d_final_state", getDFinalState());
}
