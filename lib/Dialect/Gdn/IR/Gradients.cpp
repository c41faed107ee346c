// Which result of a backward op is the gradient of which operand.

#include "gdn/Dialect/Gdn/IR/Gdn.h"

using namespace mlir;
using namespace gdn;

/// The operands that have a gradient if they are present.
static std::array<Value, 4>
getVariables(CausalConv1dBackwardOp::Adaptor operands) {
  return {operands.getInput(), operands.getWeight(), operands.getBias(),
          operands.getInitialState()};
}

static std::array<Value, 8>
getVariables(GatedDeltaRuleBackwardOp::Adaptor operands) {
  return {operands.getQ(),      operands.getK(),           operands.getV(),
          operands.getG(),      operands.getBeta(),        operands.getALog(),
          operands.getDtBias(), operands.getInitialState()};
}

static LogicalResult inferTypes(ArrayRef<Value> variables,
                                SmallVectorImpl<Type> &types) {
  for (Value variable : variables)
    if (variable)
      types.push_back(variable.getType());
  return success();
}

template <typename Op>
static typename Op::Gradients findUsedGradients(Op op) {
  auto values = getVariables(typename Op::Adaptor(op));
  auto result = op->result_begin();
  for (Value &value : values)
    if (value) {
      Value gradient = *result++;
      value = gradient.use_empty() ? Value() : gradient;
    }
  return std::make_from_tuple<typename Op::Gradients>(values);
}

LogicalResult
CausalConv1dBackwardOp::inferReturnTypes(MLIRContext *, std::optional<Location>,
                                         Adaptor operands,
                                         SmallVectorImpl<Type> &types) {
  return inferTypes(getVariables(operands), types);
}

LogicalResult GatedDeltaRuleBackwardOp::inferReturnTypes(
    MLIRContext *, std::optional<Location>, Adaptor operands,
    SmallVectorImpl<Type> &types) {
  return inferTypes(getVariables(operands), types);
}

CausalConv1dBackwardOp::Gradients CausalConv1dBackwardOp::getUsedGradients() {
  return findUsedGradients(*this);
}

GatedDeltaRuleBackwardOp::Gradients
GatedDeltaRuleBackwardOp::getUsedGradients() {
  return findUsedGradients(*this);
}
