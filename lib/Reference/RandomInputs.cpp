// Every float starts as a normal value. Then each operator reshapes, through
// the views that it reads, what plays a role for it. So the keys of a fused
// q, k, v argument get unit length, and its values do not.

#include "gdn/Reference/RandomInputs.h"

#include "ArgumentShapes.h"
#include "Environment.h"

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
  llvm::Error fill(CausalConv1dOp op);
  llvm::Error fill(ChunkGatedDeltaRuleOp op);
  /// Writes the boundaries, and gives the results their shapes.
  template <typename Op>
  llvm::Error fillCommon(Op op, Value likeOutput);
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
    double norm =
        std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), 0.0));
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

template <typename Op>
llvm::Error RoleFiller::fillCommon(Op op, Value likeOutput) {
  View like = values.getView(likeOutput);
  values.bind(op.getOutput(), View::withoutStorage(like.getShape()));
  if (op.getFinalState()) {
    Extents shape(op.getFinalState().getType().getShape());
    shape.front() =
        op.getCuSeqlens() ? std::ssize(boundaries) - 1 : like.getSize(0);
    values.bind(op.getFinalState(), View::withoutStorage(shape));
  }
  if (!op.getCuSeqlens())
    return llvm::Error::success();
  return writeBoundaries(values.getView(op.getCuSeqlens()), boundaries);
}

llvm::Error RoleFiller::fill(CausalConv1dOp op) {
  setRowLengths(op.getWeight(), 1);
  generate(op.getBias(), [&](size_t) { return uniform(-0.5, 0.5); });
  return fillCommon(op, op.getInput());
}

/// Keys longer than 1 make the recurrence diverge. Those that a convolution
/// computes can only be kept short by its weights.
void RoleFiller::shortenKeys(Value keys, int64_t size) {
  setRowLengths(keys, 1);
  Operation *source = keys.getDefiningOp();
  while (source && !isa<GdnDialect>(source->getDialect()))
    source = source->getOperand(0).getDefiningOp();
  if (auto conv = dyn_cast_if_present<CausalConv1dOp>(source)) {
    double deviation = 0.7 / std::sqrt(size);
    setRowLengths(conv.getWeight(), deviation);
    generate(conv.getBias(),
             [&](size_t) { return uniform(-deviation, deviation) / 2; });
  }
}

llvm::Error RoleFiller::fill(ChunkGatedDeltaRuleOp op) {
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
  if (isa_and_present<BlockArgument>(op.getScale()))
    generate(op.getScale(), [&](size_t) {
      return uniform(1.25, 2) / std::sqrt(op.getKeySize());
    });
  return fillCommon(op, op.getV());
}

llvm::Error RoleFiller::run() {
  if (!canEvaluate(function)) {
    for (Value argument : function.getArguments())
      if (isBoundaries(argument))
        if (auto error = writeBoundaries(values.getView(argument), boundaries))
          return error;
    return llvm::Error::success();
  }
  for (Operation &op : function.front().without_terminator()) {
    llvm::Error error =
        TypeSwitch<Operation *, llvm::Error>(&op)
            .Case<CausalConv1dOp, ChunkGatedDeltaRuleOp>(
                [&](auto typed) { return fill(typed); })
            .Default([&](Operation *) { return values.evaluateGlue(&op); });
    if (error)
      return error;
  }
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
