#include "gdn/Reference/Reference.h"

#include "Operators.h"

#include <cmath>

using namespace mlir;
using namespace gdn;
using namespace gdn::reference;

namespace {
/// What a value's limit follows from. In both, later means wider.
struct Tolerance {
  enum Precision : uint8_t { Exact, F32, F16, BF16 };
  enum Kind : uint8_t { Output, Gradient, GateGradient };

  void widen(Tolerance other) {
    precision = std::max(precision, other.precision);
    kind = std::max(kind, other.kind);
  }
  void widen(Value value) {
    Type element = getElementTypeOrSelf(value);
    widen({element.isBF16() ? BF16 : element.isF16() ? F16 : F32});
  }
  double getLimit() const {
    constexpr double kLimits[][3] = {{0, 0, 0},
                                     {1e-4, 1e-4, 1e-4},
                                     {0.005, 0.008, 0.02},
                                     {0.01, 0.015, 0.02}};
    return kLimits[precision][kind];
  }

  Precision precision = Exact;
  Kind kind = Output;
};
} // namespace

static Tolerance::Kind getKind(const signature::Field &result) {
  if (result.kind != signature::Kind::Gradient)
    return Tolerance::Output;
  return result.isGate ? Tolerance::GateGradient : Tolerance::Gradient;
}

/// An argument is exact and a view adds no error. An operator works at the
/// precision of its main input, and rounds each result and pool to its own
/// type.
static DenseMap<Value, Tolerance> getTolerances(func::FuncOp function) {
  DenseMap<Value, Tolerance> tolerances;
  for (Operation &op : function.front()) {
    Tolerance common;
    for (Value operand : op.getOperands())
      if (isa<ShapedType>(operand.getType()))
        common.widen(tolerances.lookup(operand));
    if (!isa<Operator>(op)) {
      for (Value result : op.getResults())
        tolerances[result] = common;
      continue;
    }
    common.widen(op.getOperand(0));
    for (auto [field, value, dims] : getFieldValues(&op)) {
      if (!field->isResult && field->kind != signature::Kind::Pool)
        continue;
      Tolerance &own = tolerances[value] = common;
      own.widen(value);
      own.widen({.kind = getKind(*field)});
    }
  }
  return tolerances;
}

bool reference::canEvaluate(func::FuncOp function) {
  // A gdn function takes memrefs only as pools, beside its tensors.
  return !function.isExternal() &&
         (llvm::any_of(function.getArgumentTypes(),
                       llvm::IsaPred<TensorType>) ||
          llvm::none_of(function.getArgumentTypes(),
                        llvm::IsaPred<MemRefType>)) &&
         llvm::none_of(function.getResultTypes(), llvm::IsaPred<MemRefType>);
}

static llvm::Error evaluateOperator(Operator op, Environment &values) {
  if (op->hasAttr("limbs"))
    return llvm::createStringError("an op with 'limbs' has no reference");
  if (auto extend = dyn_cast<ExtendDeltaRuleOp>(*op))
    if (llvm::any_of(values.getView(extend.getPositions()).read(),
                     std::identity()))
      return llvm::createStringError("only position 0 has a reference, since "
                                     "a slot's bytes depend on the target");
  for (OpResult result : op->getResults())
    if (llvm::Error error = values.allocate(result, getShape(result, values)))
      return error;
  visitOperator(op, [&](auto typed) { compute(typed, values); });
  return llvm::Error::success();
}

llvm::Expected<std::vector<Result>>
reference::evaluate(func::FuncOp function, ArrayRef<HostTensor> inputs) {
  // Views can write, but the operators write only to their own results and to
  // copies of the pools.
  Environment values(function,
                     {const_cast<HostTensor *>(inputs.data()), inputs.size()});
  SmallVector<Value> outputs(function.front().getTerminator()->getOperands());
  for (Value output : outputs)
    if (!isa<TensorType>(output.getType()))
      return llvm::createStringError("every result must be a tensor");
  for (Value argument : function.getArguments()) {
    if (!isa<MemRefType>(argument.getType()))
      continue;
    outputs.push_back(argument);
    if (llvm::Error error = values.copyPool(argument))
      return error;
  }

  for (Operation &op : function.front().without_terminator())
    if (llvm::Error error = isa<Operator>(op)
                                ? evaluateOperator(cast<Operator>(op), values)
                                : values.evaluateGlue(&op))
      return error;

  DenseMap<Value, Tolerance> tolerances = getTolerances(function);
  std::vector<Result> results;
  for (Value value : outputs) {
    View view = values.getView(value);
    llvm::Expected<HostTensor> dense =
        HostTensor::zeros(Element::F64, view.getShape());
    if (!dense)
      return dense.takeError();
    view.copyTo(*dense);
    results.push_back({std::move(*dense), tolerances.lookup(value).getLimit()});
    if (isa<MemRefType>(value.getType()))
      results.back().untouched = values.getUnclaimed(value);
  }
  return results;
}

Comparison reference::compare(const HostTensor &actual,
                              const Result &expected) {
  assert(actual.getShape() == expected.values.getShape());
  Comparison comparison{.limit = expected.limit};
  double squaredError = 0, squaredSize = 0;
  int64_t states = std::ssize(expected.untouched);
  for (int64_t i = 0; i < actual.getNumElements(); ++i) {
    double got = actual.get(i), want = expected.values.get(i);
    if (states > 0 &&
        expected.untouched[i / (actual.getNumElements() / states)]) {
      comparison.strayWrites +=
          got != want && !(std::isnan(got) && std::isnan(want));
      continue;
    }
    if (actual.getElement() == Element::U8)
      continue;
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
