#include "gdn/Reference/Reference.h"

#include "Operators.h"

#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

using namespace mlir;
using namespace gdn;
using namespace gdn::reference;

static double getLimit(Type type) {
  Type element = getElementTypeOrSelf(type);
  if (element.isBF16())
    return 0.01;
  return element.isF16() ? 0.005 : 1e-4;
}

/// An argument is exact and a view adds no error. An operator works at the
/// precision of its output, which has the type of its main input, and rounds
/// each result to its own type.
static DenseMap<Value, double> getLimits(func::FuncOp function) {
  DenseMap<Value, double> limits;
  for (Operation &op : function.front()) {
    double limit = 0;
    for (Value operand : op.getOperands())
      if (isa<TensorType>(operand.getType()))
        limit = std::max(limit, limits.lookup(operand));
    for (Value result : op.getResults())
      limits[result] = isa<GdnDialect>(op.getDialect())
                           ? std::max({limit, getLimit(result.getType()),
                                       getLimit(op.getResult(0).getType())})
                           : limit;
  }
  return limits;
}

bool reference::canEvaluate(func::FuncOp function) {
  return !function.isExternal() &&
         llvm::none_of(function.getArgumentTypes(),
                       llvm::IsaPred<MemRefType>) &&
         llvm::none_of(function.getResultTypes(), llvm::IsaPred<MemRefType>);
}

llvm::Expected<std::vector<Result>>
reference::evaluate(func::FuncOp function, ArrayRef<HostTensor> inputs) {
  // Views can write, but the operators write only to their own results.
  Environment values(function,
                     {const_cast<HostTensor *>(inputs.data()), inputs.size()});
  for (Operation &op : function.front().without_terminator()) {
    llvm::Error error =
        TypeSwitch<Operation *, llvm::Error>(&op)
            .Case<CausalConv1dOp, ChunkGatedDeltaRuleOp>(
                [&](auto typed) { return evaluateOperator(typed, values); })
            .Default([&](Operation *) { return values.evaluateGlue(&op); });
    if (error)
      return error;
  }

  DenseMap<Value, double> limits = getLimits(function);
  std::vector<Result> results;
  for (Value value : function.front().getTerminator()->getOperands()) {
    std::optional<View> view = isa<TensorType>(value.getType())
                                   ? values.getViewIfPresent(value)
                                   : std::nullopt;
    if (!view)
      return llvm::createStringError("every result must be a tensor");
    llvm::Expected<HostTensor> dense =
        HostTensor::zeros(Element::F64, view->getShape());
    if (!dense)
      return dense.takeError();
    view->copyTo(*dense);
    results.push_back({std::move(*dense), limits.lookup(value)});
  }
  return results;
}

Comparison reference::compare(const HostTensor &actual,
                              const Result &expected) {
  assert(actual.getShape() == expected.values.getShape());
  Comparison comparison{.limit = expected.limit};
  double squaredError = 0, squaredSize = 0;
  for (int64_t i = 0; i < actual.getNumElements(); ++i) {
    double got = actual.get(i), want = expected.values.get(i);
    comparison.notFiniteActual += !std::isfinite(got);
    comparison.notFiniteExpected += !std::isfinite(want);
    squaredError += (got - want) * (got - want);
    squaredSize += want * want;
  }
  // A state that has decayed to below f32's range may be flushed to zero.
  constexpr double kSmallestNorm = 1e-30;
  comparison.error =
      comparison.notFiniteActual + comparison.notFiniteExpected > 0
          ? NAN
          : std::sqrt(squaredError) /
                std::max(std::sqrt(squaredSize), kSmallestNorm);
  return comparison;
}
