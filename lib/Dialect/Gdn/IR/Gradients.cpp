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

/// The two variables from `firstParameter` on are the parameters.
static LogicalResult inferTypes(auto operands, size_t firstParameter,
                                SmallVectorImpl<Type> &types) {
  // The parser asks before it has turned the attributes into properties.
  DictionaryAttr written = operands.getAttributes();
  bool limbs = operands.getLimbs() || (written && written.contains("limbs"));
  for (auto [position, variable] : llvm::enumerate(getVariables(operands))) {
    if (!variable)
      continue;
    types.push_back(variable.getType());
    auto type = dyn_cast<RankedTensorType>(types.back());
    if (type && limbs &&
        (position == firstParameter || position == firstParameter + 1))
      types.back() =
          RankedTensorType::Builder(type)
              .insertDim(kLimbCount, 0)
              .setElementType(IntegerType::get(type.getContext(), 64));
  }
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
  return inferTypes(operands, /*firstParameter=*/1, types);
}

LogicalResult GatedDeltaRuleBackwardOp::inferReturnTypes(
    MLIRContext *, std::optional<Location>, Adaptor operands,
    SmallVectorImpl<Type> &types) {
  return inferTypes(operands, /*firstParameter=*/5, types);
}

CausalConv1dBackwardOp::Gradients CausalConv1dBackwardOp::getUsedGradients() {
  return findUsedGradients(*this);
}

GatedDeltaRuleBackwardOp::Gradients
GatedDeltaRuleBackwardOp::getUsedGradients() {
  return findUsedGradients(*this);
}
