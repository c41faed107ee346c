// The generated code of the gdn ops.

#include "gdn/Dialect/Gdn/IR/Gdn.h"

#include "mlir/IR/OpImplementation.h"

using namespace mlir;
using namespace gdn;

static LogicalResult inferGradientTypes(StringRef name, auto operands,
                                        SmallVectorImpl<Type> &types) {
  const signature::Signature &op = signature::get(name.split('.').second);
  // The parser asks before it has turned the attributes into properties.
  DictionaryAttr written = operands.getAttributes();
  bool limbs = written && written.contains("limbs");
  if constexpr (requires { operands.getLimbs(); })
    limbs |= operands.getLimbs();
  for (const signature::Field &gradient : op.fields) {
    if (gradient.variable.empty())
      continue;
    const signature::Field &field = *op.find(gradient.variable);
    for (Value variable : operands.getODSOperands(field.position)) {
      types.push_back(variable.getType());
      auto type = dyn_cast<RankedTensorType>(types.back());
      if (type && limbs && field.kind == signature::Kind::Parameter)
        types.back() =
            RankedTensorType::Builder(type)
                .insertDim(kLimbCount, 0)
                .setElementType(IntegerType::get(type.getContext(), 64));
    }
  }
  return success();
}

LogicalResult CausalConv1dUpdateOp::verify() {
  if (getFreshAtZero() && !getPositions())
    return emitOpError("takes 'fresh_at_zero' only together with 'positions'");
  return success();
}

#include "gdn/Dialect/Gdn/IR/GdnInterfaces.cpp.inc"

#define GET_OP_CLASSES
#include "gdn/Dialect/Gdn/IR/GdnOps.cpp.inc"
