#include "ArgumentShapes.h"

#include "gdn/Reference/Reference.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace gdn;
using namespace gdn::reference;

/// A pool with slots has this many states that no sequence needs.
static constexpr int64_t kSpareStates = 2;

namespace {
/// Sizes that are not known yet are ShapedType::kDynamic, which is negative.
class ShapeInference {
public:
  ShapeInference(func::FuncOp function, ArrayRef<int64_t> lengths);

  llvm::Expected<std::vector<Extents>> run();

private:
  llvm::Error visit(Operator op);
  llvm::Error checkTokens(ShapedType type, bool packed) const;
  /// Asks that `value` start with these sizes, where its type leaves them open.
  void demand(Value value, ArrayRef<int64_t> leading);

  func::FuncOp function;
  ArrayRef<int64_t> lengths;
  int64_t sequences, total;
  bool takesBoundaries;
  /// If one op takes boundaries, all see one row.
  bool oneRow;
  std::vector<Extents> shapes;
};
} // namespace

static Extents getDeclaredShape(Value value) {
  auto type = dyn_cast<ShapedType>(value.getType());
  return type && type.hasRank() ? Extents(type.getShape()) : Extents();
}

bool reference::isBoundaries(Value argument) {
  return getDeclaredShape(argument).size() == 1 &&
         getElementTypeOrSelf(argument).isInteger();
}

/// The least that the source must hold.
static Extents getSourceShape(tensor::ExtractSliceOp op,
                              ArrayRef<int64_t> result) {
  llvm::SmallBitVector dropped = op.getDroppedDims();
  Extents source;
  const int64_t *next = result.begin();
  for (auto [axis, offset, stride] :
       llvm::enumerate(op.getMixedOffsets(), op.getMixedStrides())) {
    int64_t size = dropped[axis] ? 1 : *next++;
    std::optional<int64_t> start = getConstantIntValue(offset),
                           step = getConstantIntValue(stride);
    if (size < 0 || !start || !step)
      source.push_back(ShapedType::kDynamic);
    else
      source.push_back(size == 0 ? *start : *start + (size - 1) * *step + 1);
  }
  return source;
}

static Extents getSourceShape(tensor::ExpandShapeOp op,
                              ArrayRef<int64_t> result) {
  Extents source;
  for (const ReassociationIndices &group : op.getReassociationIndices())
    source.push_back(countBytes(result.slice(group.front(), group.size()), 1)
                         .value_or(ShapedType::kDynamic));
  return source;
}

/// The last dynamic axis of a group takes what the static ones leave.
static Extents getSourceShape(tensor::CollapseShapeOp op,
                              ArrayRef<int64_t> result) {
  Extents source = getDeclaredShape(op.getSrc());
  for (auto [group, size] : llvm::zip(op.getReassociationIndices(), result)) {
    if (size < 0)
      continue;
    int64_t left = size;
    for (int64_t axis : group)
      left /= std::max<int64_t>(source[axis], 1);
    for (int64_t axis : llvm::reverse(group))
      if (source[axis] < 0)
        source[axis] = std::exchange(left, 1);
  }
  return source;
}

static Extents getSourceShape(tensor::CastOp, ArrayRef<int64_t> result) {
  return Extents(result);
}

/// Such a layer needs no boundaries to take sequences of any lengths.
static bool isTokenwiseOnOneRow(Operator op) {
  return !getSignature(op).find("cu_seqlens") &&
         getDeclaredShape(op->getOperand(0)).front() == 1;
}

ShapeInference::ShapeInference(func::FuncOp function, ArrayRef<int64_t> lengths)
    : function(function), lengths(lengths), sequences(std::ssize(lengths)),
      total(llvm::sum_of(lengths)),
      takesBoundaries(llvm::any_of(
          function.getOps<Operator>(),
          [](Operator op) { return op.getCuSeqlens() != nullptr; })),
      oneRow(takesBoundaries ||
             llvm::all_of(function.getOps<Operator>(), isTokenwiseOnOneRow)) {
  for (Value argument : function.getArguments())
    shapes.push_back(getDeclaredShape(argument));
}

void ShapeInference::demand(Value value, ArrayRef<int64_t> leading) {
  Extents shape = getDeclaredShape(value);
  for (auto [size, wanted] : llvm::zip(shape, leading))
    if (size < 0)
      size = wanted;

  if (auto argument = dyn_cast<BlockArgument>(value)) {
    for (auto [known, size] : llvm::zip(shapes[argument.getArgNumber()], shape))
      known = std::max(known, size);
    return;
  }
  TypeSwitch<Operation *>(value.getDefiningOp())
      .Case<tensor::ExtractSliceOp, tensor::ExpandShapeOp,
            tensor::CollapseShapeOp, tensor::CastOp>([&](auto view) {
        demand(view->getOperand(0), getSourceShape(view, shape));
      });
}

llvm::Error ShapeInference::checkTokens(ShapedType type, bool packed) const {
  int64_t batch = type.getDimSize(0), tokens = type.getDimSize(1);
  if (packed) {
    if (tokens >= 0 && total > tokens)
      return llvm::createStringError(
          "the lengths add up to %ld, but the program has %ld tokens", total,
          tokens);
    return llvm::Error::success();
  }
  if (!llvm::all_equal(lengths))
    return llvm::createStringError(
        "the program takes a batch without "
        "'cu_seqlens', so all lengths must be equal");
  if (batch >= 0 && batch != sequences)
    return llvm::createStringError(
        "the program takes a batch of %ld, but there are %ld lengths", batch,
        sequences);
  if (tokens >= 0 && tokens != lengths.front())
    return llvm::createStringError(
        "the program takes sequences of %ld tokens, not %ld", tokens,
        lengths.front());
  return llvm::Error::success();
}

llvm::Error ShapeInference::visit(Operator op) {
  SmallVector<FieldValue> operands = getFieldValues(op);
  operands.truncate(op->getNumOperands());
  int64_t tokens = oneRow ? total : lengths.front(), keys = 0;
  for (auto [field, operand, dims] : operands) {
    if (dims.size() < 2 || dims[0].name != "B")
      continue;
    auto type = cast<ShapedType>(operand.getType());
    keys = std::max(keys, type.getDimSize(1));
    // A batch of attention may have more keys than tokens.
    if (dims[1].name != "T")
      continue;
    if (llvm::Error error = checkTokens(type, oneRow))
      return error;
    // One static length holds for all operands, and may leave a padded tail.
    tokens = std::max(tokens, type.getDimSize(1));
  }
  keys = std::max(keys, tokens);

  int64_t batch = oneRow ? 1 : sequences;
  int64_t count = op.getCuSeqlens() ? sequences : batch;
  DenseMap<StringRef, int64_t> sizes{
      {"B", batch},       {"T", op.getCuSeqlens() ? keys : tokens},
      {"S", keys},        {"N", count},
      {"N+1", count + 1}, {"P", count + kSpareStates},
      {"M", count}};
  for (auto [field, operand, dims] : operands)
    if (!dims.empty())
      demand(operand, llvm::map_to_vector(dims, [&](signature::Dim dim) {
               return sizes.lookup_or(dim.name, ShapedType::kDynamic);
             }));
  return llvm::Error::success();
}

llvm::Expected<std::vector<Extents>> ShapeInference::run() {
  if (lengths.empty()) {
    for (auto [index, shape] : llvm::enumerate(shapes))
      if (ShapedType::isDynamicShape(shape) ||
          (isBoundaries(function.getArgument(index)) &&
           (takesBoundaries || !canEvaluate(function))))
        return llvm::createStringError(
            "'" + tile::getArgumentName(function, index) +
            "' depends on the sequence lengths, and none are given");
    return shapes;
  }

  for (Operator op : function.getOps<Operator>())
    if (llvm::Error error = visit(op))
      return error;

  for (auto [argument, shape] : llvm::zip(function.getArguments(), shapes))
    for (int64_t &size : shape)
      if (size < 0)
        size = isBoundaries(argument) ? sequences + 1 : total;
  return shapes;
}

llvm::Expected<std::vector<Extents>>
reference::inferArgumentShapes(func::FuncOp function,
                               ArrayRef<int64_t> lengths) {
  return ShapeInference(function, lengths).run();
}
