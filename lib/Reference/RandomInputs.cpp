// Every float starts as a normal value. Then each operator reshapes, through
// the views that it reads, what plays a role for it. So the keys of a fused
// q, k, v argument get unit length, and its values do not.

#include "gdn/Reference/RandomInputs.h"

#include "ArgumentShapes.h"
#include "Operators.h"

#include "gdn/Reference/Reference.h"

#include "llvm/ADT/TypeSwitch.h"

#include <cmath>
#include <numeric>
#include <random>

using namespace mlir;
using namespace gdn;
using namespace gdn::reference;

/// The mean of -g for each head, in turn: memories of 40, 200, 20 and 1 token.
static constexpr double kDecayRates[] = {0.025, 0.005, 0.05, 1};

static double getDecayRate(size_t head) {
  return kDecayRates[head % std::size(kDecayRates)];
}

namespace {
class RoleFiller {
public:
  RoleFiller(func::FuncOp function, MutableArrayRef<HostTensor> inputs,
             ArrayRef<double> boundaries, std::mt19937_64 &random)
      : function(function), values(function, inputs), boundaries(boundaries),
        random(random) {}

  llvm::Error run();

private:
  /// It also gives the results their shapes.
  llvm::Error visit(Operation *op);
  void fill(ConvOperator op) { fillWeights(op.getWeight(), op.getBias(), 1); }
  void fill(CausalConv1dUpdateOp op);
  void fill(DeltaRuleOperator op);
  void fill(RecurrentGatedDeltaRuleOp op);
  void fill(ExtendDeltaRuleOp op);
  void fill(DeltaRuleFoldOp op) { setRowLengths(op.getTransitions(), 1); }
  void fill(LinearOp op) { fillWeights(op.getWeight(), op.getBias(), 1); }
  void fill(AttentionOp op);
  void fill(NormOperator op);
  /// For inputs of deviation 1, the outputs get about this deviation.
  void fillWeights(Value weight, Value bias, double deviation);
  void fillScale(Value scale, int64_t keySize);
  void fillSlots(Value slots, Value pool);
  void shortenKeys(Value keys, int64_t size);

  /// Changes each vector along the last axis, if `value` is a view of an
  /// argument.
  void updateRows(Value value,
                  function_ref<void(MutableArrayRef<double>)> update);
  /// Sets each element from its position along the last axis.
  void generate(Value value, function_ref<double(size_t)> make);
  void setRowLengths(Value value, double length);

  double uniform(double low, double high) {
    return std::uniform_real_distribution(low, high)(random);
  }

  func::FuncOp function;
  Environment values;
  ArrayRef<double> boundaries;
  std::mt19937_64 &random;
};
} // namespace

static void forEachRow(const View &view,
                       function_ref<void(const View &)> visit) {
  if (view.getShape().size() <= 1)
    return visit(view);
  for (int64_t i = 0; i < view.getSize(0); ++i)
    forEachRow(view[i], visit);
}

void RoleFiller::updateRows(
    Value value, function_ref<void(MutableArrayRef<double>)> update) {
  std::optional<View> view = values.getViewIfPresent(value);
  if (!view || !view->getStorage())
    return;
  forEachRow(*view, [&](const View &row) {
    std::vector<double> elements = row.read();
    update(elements);
    row.write(elements);
  });
}

void RoleFiller::generate(Value value, function_ref<double(size_t)> make) {
  updateRows(value, [&](MutableArrayRef<double> row) {
    for (auto [index, element] : llvm::enumerate(row))
      element = make(index);
  });
}

void RoleFiller::setRowLengths(Value value, double length) {
  updateRows(value, [&](MutableArrayRef<double> row) {
    double norm = std::sqrt(dot(row, row));
    for (double &element : row)
      element = norm > 0 ? element * length / norm : 0;
  });
}

static llvm::Error writeBoundaries(const View &view,
                                   ArrayRef<double> boundaries) {
  if (view.getSize(0) != std::ssize(boundaries))
    return llvm::createStringError(
        "the program takes %ld sequences, but there are %zu lengths",
        view.getSize(0) - 1, boundaries.size() - 1);
  if (view.getElement() == Element::I32 && boundaries.back() > INT32_MAX)
    return llvm::createStringError(
        "the lengths add up to %.0f, too many for boundaries of i32",
        boundaries.back());
  view.write(boundaries);
  return llvm::Error::success();
}

void RoleFiller::fillWeights(Value weight, Value bias, double deviation) {
  setRowLengths(weight, deviation);
  generate(bias, [&](size_t) { return uniform(-deviation, deviation) / 2; });
}

void RoleFiller::fillScale(Value scale, int64_t keySize) {
  if (isa_and_present<BlockArgument>(scale))
    generate(scale,
             [&](size_t) { return uniform(1.25, 2) / std::sqrt(keySize); });
}

/// Shuffled. Of three or more sequences the last is padding, as is any that the
/// pool has no room for.
void RoleFiller::fillSlots(Value slots, Value pool) {
  updateRows(slots, [&](MutableArrayRef<double> row) {
    Vector free(values.getView(pool).getSize(0));
    std::iota(free.begin(), free.end(), 0);
    std::ranges::shuffle(free, random);
    free.resize(row.size(), -1);
    if (free.size() >= 3)
      free.back() = -1;
    llvm::copy(free, row.begin());
  });
}

/// Keys longer than 1 make the recurrence diverge. Those that a convolution or
/// a linear layer computes can only be kept short by its weights.
void RoleFiller::shortenKeys(Value keys, int64_t size) {
  setRowLengths(keys, 1);
  Operation *source = keys.getDefiningOp();
  while (source && !isa<Operator>(source))
    source = source->getOperand(0).getDefiningOp();
  if (source)
    TypeSwitch<Operation *>(source).Case<ConvOperator, LinearOp>([&](auto op) {
      fillWeights(op.getWeight(), op.getBias(), 0.7 / std::sqrt(size));
    });
}

void RoleFiller::fill(DeltaRuleOperator op) {
  if (!op.getQkL2norm()) {
    setRowLengths(op.getQ(), 1);
    shortenKeys(op.getK(), op.getKeySize());
  }
  // The softplus of a normal value is about 1.
  if (op.getALog())
    generate(op.getALog(), [](size_t h) { return std::log(getDecayRate(h)); });
  else
    generate(op.getG(),
             [&](size_t h) { return -uniform(0, 2 * getDecayRate(h)); });
  generate(op.getDtBias(), [&](size_t) { return uniform(-0.5, 1); });
  if (!op.getBetaSigmoid())
    generate(op.getBeta(), [&](size_t) { return uniform(0.05, 0.95); });
  fillScale(op.getScale(), op.getKeySize());
}

/// A span is the middle half of a sequence or, if their numbers differ, of an
/// equal share of the keys.
void RoleFiller::fill(AttentionOp op) {
  View keys = values.getView(op.getK());
  fillScale(op.getScale(), keys.getSize(3));
  if (!op.getSpans())
    return;
  int64_t count = values.getView(op.getSpans()).getSize(0), next = 0;
  auto getEdge = [&](int64_t index) {
    return op.getCuSeqlens() && count + 1 == std::ssize(boundaries)
               ? std::llround(boundaries[index])
               : index * keys.getSize(1) / count;
  };
  updateRows(op.getSpans(), [&](MutableArrayRef<double> span) {
    int64_t begin = getEdge(next), end = getEdge(++next);
    int64_t margin = (end - begin) / 4;
    span.front() = static_cast<double>(begin + margin);
    span.back() = static_cast<double>(end - margin);
  });
}

void RoleFiller::fill(CausalConv1dUpdateOp op) {
  fill(ConvOperator(op));
  fillSlots(op.getSlots(), op.getPool());
  // Random bytes are a slot only at position 0.
  Value positions = op.getPositions();
  if (positions &&
      llvm::none_of(positions.getUsers(), llvm::IsaPred<ExtendDeltaRuleOp>))
    generate(positions, [&](size_t) { return std::floor(uniform(0, 1000)); });
}

void RoleFiller::fill(RecurrentGatedDeltaRuleOp op) {
  fill(DeltaRuleOperator(op));
  fillSlots(op.getSlots(), op.getPool());
}

void RoleFiller::fill(ExtendDeltaRuleOp op) {
  fill(DeltaRuleOperator(op));
  fillSlots(op.getSlots(), op.getPool());
}

/// Large enough to show if it is left out.
void RoleFiller::fill(NormOperator op) {
  if (isa_and_present<BlockArgument>(op.getEps()))
    generate(op.getEps(), [&](size_t) { return uniform(0.25, 0.5); });
}

llvm::Error RoleFiller::visit(Operation *op) {
  if (!op->hasTrait<HasSignature>())
    return values.evaluateGlue(op);
  auto computing = dyn_cast<Operator>(op);
  if (computing)
    visitOperator(computing, [&](auto typed) { fill(typed); });
  for (OpResult result : op->getResults())
    values.bind(result, View::withoutStorage(getShape(result, values)));
  if (!computing || !computing.getCuSeqlens())
    return llvm::Error::success();
  return writeBoundaries(values.getView(computing.getCuSeqlens()), boundaries);
}

llvm::Error RoleFiller::run() {
  if (!canEvaluate(function)) {
    for (Value argument : function.getArguments())
      if (isBoundaries(argument))
        if (auto error = writeBoundaries(values.getView(argument), boundaries))
          return error;
    return llvm::Error::success();
  }
  for (Operation &op : function.front().without_terminator())
    if (llvm::Error error = visit(&op))
      return error;
  return llvm::Error::success();
}

static llvm::Expected<std::vector<double>>
getBoundaries(ArrayRef<int64_t> lengths) {
  // Far beyond any memory, and exact as a double.
  constexpr double kMaxTokens = 0x1p48;
  std::vector<double> boundaries{0};
  for (int64_t length : lengths) {
    boundaries.push_back(boundaries.back() + static_cast<double>(length));
    if (length < 0 || boundaries.back() > kMaxTokens)
      return llvm::createStringError("the length %ld is out of range", length);
  }
  return boundaries;
}

llvm::Expected<std::vector<HostTensor>>
reference::makeRandomInputs(func::FuncOp function, ArrayRef<int64_t> lengths,
                            uint64_t seed) {
  llvm::Expected<std::vector<double>> boundaries = getBoundaries(lengths);
  if (!boundaries)
    return boundaries.takeError();
  llvm::Expected<std::vector<Extents>> shapes =
      inferArgumentShapes(function, lengths);
  if (!shapes)
    return shapes.takeError();

  std::mt19937_64 random(seed);
  std::normal_distribution<double> normal;
  std::vector<HostTensor> inputs;
  for (auto [index, shape] : llvm::enumerate(*shapes)) {
    std::optional<Element> element =
        getElement(function.getArgumentTypes()[index]);
    if (!element)
      return llvm::createStringError("'" +
                                     tile::getArgumentName(function, index) +
                                     "' has a type that cannot be filled");
    llvm::Expected<HostTensor> tensor = HostTensor::zeros(*element, shape);
    if (!tensor)
      return tensor.takeError();
    if (isFloat(*element))
      for (int64_t i = 0; i < tensor->getNumElements(); ++i)
        tensor->set(i, normal(random));
    inputs.push_back(std::move(*tensor));
  }
  if (llvm::Error error =
          RoleFiller(function, inputs, *boundaries, random).run())
    return error;
  return inputs;
}
