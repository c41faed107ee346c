// Verifiers of the gdn ops.

#include "gdn/Dialect/Gdn/IR/Gdn.h"

#include "mlir/IR/OpImplementation.h"

using namespace mlir;
using namespace gdn;

#define GET_OP_CLASSES
#include "gdn/Dialect/Gdn/IR/GdnOps.cpp.inc"

/// Far above any model, and low enough that products of sizes cannot overflow.
static constexpr int64_t kMaxFixedSize = 1 << 24;
static constexpr int64_t kMaxHeadSize = 256;
static constexpr int64_t kMinWidth = 2, kMaxWidth = 8, kMaxStateLength = 64;

namespace {
/// One dimension of an operand, under the name that the op's description uses.
struct Dim {
  StringRef name;
  /// Whether the size may be left to run time.
  bool dynamic = false;
};

constexpr Dim kBatch{"B", true}, kTokens{"T", true}, kSequences{"N", true};

/// Checks that dimensions of one name have one size in all of an op's operands.
class ShapeChecker {
public:
  explicit ShapeChecker(Operation *op) : op(op) {}

  /// Accepts an absent `value`.
  LogicalResult check(StringRef operand, Value value, ArrayRef<Dim> dims) {
    if (!value)
      return success();
    auto type = cast<ShapedType>(value.getType());
    for (auto [dim, size] : zip_equal(dims, type.getShape())) {
      if (!dim.dynamic && size < 1)
        return complain(operand, type, dims)
               << dim.name << " must be static and positive";
      if (!dim.dynamic && size > kMaxFixedSize)
        return complain(operand, type, dims)
               << dim.name << " must be at most " << kMaxFixedSize;
      if (ShapedType::isDynamic(size))
        continue;
      Binding &first =
          bindings.try_emplace(dim.name, Binding{size, operand}).first->second;
      if (first.size != size)
        return complain(operand, type, dims) << dim.name << " is " << first.size
                                             << " in '" << first.operand << "'";
    }
    return success();
  }

  /// Binds N, once B is bound.
  LogicalResult checkSequences(Value boundaries) {
    auto batch = bindings.find(kBatch.name);
    if (!boundaries) {
      if (batch != bindings.end())
        bindings.insert({kSequences.name, Binding(batch->second)});
      return success();
    }
    if (batch != bindings.end() && batch->second.size != 1)
      return op->emitOpError("needs a batch of 1 with 'cu_seqlens', but '")
             << batch->second.operand << "' has " << batch->second.size;
    int64_t count = cast<ShapedType>(boundaries.getType()).getDimSize(0);
    if (count == 0)
      return op->emitOpError("needs at least one entry in 'cu_seqlens'");
    if (ShapedType::isStatic(count))
      bindings.insert({kSequences.name, {count - 1, "cu_seqlens"}});
    return success();
  }

private:
  struct Binding {
    int64_t size;
    StringRef operand;
  };

  InFlightDiagnostic complain(StringRef operand, Type type,
                              ArrayRef<Dim> dims) {
    InFlightDiagnostic diag = op->emitOpError("needs '") << operand << "' as [";
    interleaveComma(dims, diag, [&](const Dim &dim) { diag << dim.name; });
    return std::move(diag) << "], got " << type << ": ";
  }

  Operation *op;
  DenseMap<StringRef, Binding> bindings;
};
} // namespace

/// A misspelt option would otherwise be dropped in silence.
static LogicalResult verifyNoUnknownOption(Operation *op) {
  for (NamedAttribute attribute : op->getDiscardableAttrs())
    if (!attribute.getName().strref().contains('.'))
      return op->emitOpError("has no option ") << attribute.getName();
  return success();
}

static LogicalResult verifyConvState(CausalConv1dOp op, StringRef name,
                                     Value state) {
  if (!state)
    return success();
  int64_t length = cast<ShapedType>(state.getType()).getDimSize(2);
  if (length < op.getWidth() - 1 || length > kMaxStateLength)
    return op.emitOpError("needs '")
           << name << "' to hold from " << op.getWidth() - 1 << " to "
           << kMaxStateLength << " tokens, got " << length;
  return success();
}

LogicalResult CausalConv1dOp::verify() {
  constexpr Dim channels{"D"}, width{"W"}, length{"S"};
  ShapeChecker shapes(*this);
  if (failed(verifyNoUnknownOption(*this)) ||
      failed(shapes.check("input", getInput(), {kBatch, kTokens, channels})) ||
      failed(shapes.checkSequences(getCuSeqlens())) ||
      failed(shapes.check("weight", getWeight(), {channels, width})) ||
      failed(shapes.check("bias", getBias(), {channels})) ||
      failed(shapes.check("initial_state", getInitialState(),
                          {kSequences, channels, length})) ||
      failed(shapes.check("final_state", getFinalState(),
                          {kSequences, channels, length})))
    return failure();
  if (getWidth() < kMinWidth || getWidth() > kMaxWidth)
    return emitOpError("needs a filter width from ")
           << kMinWidth << " to " << kMaxWidth << ", got " << getWidth();
  return success(
      succeeded(verifyConvState(*this, "initial_state", getInitialState())) &&
      succeeded(verifyConvState(*this, "final_state", getFinalState())));
}

LogicalResult ChunkGatedDeltaRuleOp::verify() {
  constexpr Dim h{"H"}, hv{"HV"}, k{"K"}, v{"V"};
  std::array state{kSequences, hv, k, v};
  if (getStateVFirst())
    std::swap(state[2], state[3]);

  ShapeChecker shapes(*this);
  if (failed(verifyNoUnknownOption(*this)) ||
      failed(shapes.check("q", getQ(), {kBatch, kTokens, h, k})) ||
      failed(shapes.check("k", getK(), {kBatch, kTokens, h, k})) ||
      failed(shapes.check("v", getV(), {kBatch, kTokens, hv, v})) ||
      failed(shapes.check("g", getG(), {kBatch, kTokens, hv})) ||
      failed(shapes.check("beta", getBeta(), {kBatch, kTokens, hv})) ||
      failed(shapes.checkSequences(getCuSeqlens())) ||
      failed(shapes.check("a_log", getALog(), {hv})) ||
      failed(shapes.check("dt_bias", getDtBias(), {hv})) ||
      failed(shapes.check("initial_state", getInitialState(), state)) ||
      failed(shapes.check("final_state", getFinalState(), state)))
    return failure();

  if (getKeySize() > kMaxHeadSize || getValueSize() > kMaxHeadSize)
    return emitOpError("takes heads of at most ")
           << kMaxHeadSize << ", got K = " << getKeySize()
           << " and V = " << getValueSize();
  if (getValueHeads() % getKeyHeads() != 0)
    return emitOpError("needs the ")
           << getValueHeads() << " heads of 'v' to be a multiple of the "
           << getKeyHeads() << " heads of 'q' and 'k'";
  if (getDtBias() && !getALog())
    return emitOpError("takes 'dt_bias' only together with 'a_log'");
  if (getAllowNegEigval() && !getBetaSigmoid())
    return emitOpError(
        "takes 'allow_neg_eigval' only together with 'beta_sigmoid'");
  return success();
}
