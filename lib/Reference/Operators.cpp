// What the operators have in common.

#include "Operators.h"

#include <numeric>

using namespace mlir;
using namespace gdn;
using namespace gdn::reference;

Extents reference::getShape(OpResult result, const Environment &values) {
  return inferShape<int64_t>(result, [&](Value operand, unsigned axis) {
    return values.getView(operand).getSize(axis);
  });
}

std::vector<Sequence> reference::getSequences(Operator op,
                                              const Environment &values) {
  std::vector<Sequence> sequences;
  if (op.getCuSeqlens()) {
    Vector edges = values.getView(op.getCuSeqlens()).read();
    for (size_t n = 1; n < edges.size(); ++n)
      sequences.push_back(
          {0, std::llround(edges[n - 1]), std::llround(edges[n])});
    return sequences;
  }
  // A batch of no tokens takes no memory, and so may be of any size, unless it
  // has states. Those, or their gradient, are the last result.
  View input = values.getView(op->getOperand(0));
  View last = values.getView(op->getResults().back());
  if (input.getSize(1) == 0 &&
      (last.getSize(0) != input.getSize(0) || last.isEmpty()))
    return sequences;
  for (int64_t row = 0; row < input.getSize(0); ++row)
    sequences.push_back({row, 0, input.getSize(1)});
  return sequences;
}

std::vector<std::optional<View>>
reference::claimStates(Value pool, Value slots, ArrayRef<Sequence> sequences,
                       Environment &values) {
  Vector given = slots ? values.getView(slots).read() : Vector();
  std::vector<std::optional<View>> states(sequences.size());
  for (auto [n, sequence] : llvm::enumerate(sequences)) {
    int64_t slot = slots ? std::llround(given[n]) : static_cast<int64_t>(n);
    if (slot >= 0 && sequence.size() > 0)
      states[n] = values.claimState(pool, slot);
  }
  return states;
}

Vector reference::readOrZeros(Value value, int64_t size,
                              const Environment &values) {
  return value ? values.getView(value).read() : Vector(size);
}

double reference::dot(ArrayRef<double> a, ArrayRef<double> b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

Vector reference::times(double factor, Vector x) {
  for (double &value : x)
    value *= factor;
  return x;
}

void reference::addScaled(MutableArrayRef<double> sum, double factor,
                          ArrayRef<double> x) {
  for (size_t i = 0; i < sum.size(); ++i)
    sum[i] += factor * x[i];
}
