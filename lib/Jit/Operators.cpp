// Writes the IR for an operator's description. The ops' verifiers then judge
// it, so their rules are not repeated here.

#include "Operators.h"

#include "gdn/Runtime/Failure.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

using namespace gdn;
using llvm::formatv;
using llvm::StringRef;

//===----------------------------------------------------------------------===//
// Text
//===----------------------------------------------------------------------===//

namespace {
/// Collects the pieces of a function that holds one op.
class FunctionWriter {
public:
  explicit FunctionWriter(StringRef name) : name(name) {}

  /// `shape` is as in "?x?x128".
  void addOperand(StringRef operand, StringRef shape, DType dtype) {
    operands.push_back("%" + operand.str());
    operandTypes.push_back(addArgument(operand, getType(shape, dtype)));
  }

  /// The op's keyword is the argument's name in lower case.
  void addOptional(StringRef operand, StringRef shape,
                   std::optional<DType> dtype) {
    if (dtype)
      keywords += formatv("\n      {0}(%{1} : {2})", operand.lower(), operand,
                          addArgument(operand, getType(shape, *dtype)));
  }

  void addScalar(StringRef operand) {
    addArgument(operand, "f32");
    keywords += formatv("\n      {0}(%{0})", operand);
  }

  void addResult(StringRef result, StringRef shape, DType dtype) {
    results.push_back("%" + result.str());
    resultTypes.push_back(getType(shape, dtype));
    namedResults.push_back(withName(resultTypes.back(), result));
  }

  void addFlag(StringRef flag, bool isSet) {
    if (isSet)
      attributes.push_back(flag.str());
  }

  void addTiling(const std::optional<Tiling> &tiling) {
    if (!tiling)
      return;
    if (!llvm::all_of(tiling->kind, llvm::isAlnum))
      throwIfFailed(makeFailure(ErrorKind::InvalidArgument,
                                "'{0}' is not the name of a kind of tiling",
                                tiling->kind));
    attributes.push_back(formatv(
        "schedule = #gdn.schedule<{0}, chunk = {1}, slice = {2}, stages = {3}>",
        tiling->kind, tiling->chunk, tiling->slice, tiling->stages));
  }

  std::string finish(bool deterministic) const {
    auto list = [](const Texts &texts) { return llvm::join(texts, ", "); };
    std::string text;
    llvm::raw_string_ostream os(text);
    os << "func.func @" << name << "(\n    " << llvm::join(arguments, ",\n    ")
       << ")\n    -> (" << list(namedResults) << ") {\n";
    os << "  " << list(results) << " = gdn." << name << " #gdn.determinism<"
       << (deterministic ? "det" : "nondet") << "> " << list(operands)
       << keywords;
    if (!attributes.empty())
      os << "\n      {" << list(attributes) << "}";
    os << "\n      : " << list(operandTypes) << "\n      -> "
       << list(resultTypes) << "\n";
    os << "  return " << list(results) << " : " << list(resultTypes) << "\n}\n";
    return text;
  }

private:
  using Texts = std::vector<std::string>;

  static std::string getType(StringRef shape, DType dtype) {
    return formatv("tensor<{0}x{1}>", shape, getName(dtype));
  }
  static std::string withName(StringRef type, StringRef value) {
    return formatv("{0} {{tile.name = \"{1}\"}", type, value);
  }
  std::string addArgument(StringRef argument, std::string type) {
    arguments.push_back(
        formatv("%{0}: {1}", argument, withName(type, argument)));
    return type;
  }

  StringRef name;
  Texts arguments, operands, operandTypes, attributes;
  Texts results, resultTypes, namedResults;
  std::string keywords;
};
} // namespace

/// Any other size would not even parse.
static void requirePositive(StringRef member, int64_t size) {
  if (size <= 0)
    throwIfFailed(makeFailure(ErrorKind::InvalidArgument,
                              "'{0}' must be positive, but is {1}", member,
                              size));
}

/// `rest` follows the batch and the tokens.
template <typename... Sizes>
static std::string getTokenShape(bool packed, Sizes... rest) {
  return ((std::string(packed ? "1x?" : "?x?")) + ... +
          ("x" + std::to_string(rest)));
}

std::string gdn::toIR(const CausalConv1d &op) {
  requirePositive("channels", op.channels);
  requirePositive("width", op.width);
  if (op.stateLength != 0)
    requirePositive("stateLength", op.stateLength);
  std::string tokens = getTokenShape(op.cuSeqlensType.has_value(), op.channels);
  std::string state = formatv("?x{0}x{1}", op.channels,
                              op.stateLength ? op.stateLength : op.width - 1);

  FunctionWriter writer("causal_conv1d");
  writer.addOperand("x", tokens, op.dtype);
  writer.addOperand("weight", formatv("{0}x{1}", op.channels, op.width).str(),
                    op.weightType.value_or(op.dtype));
  writer.addOptional("bias", std::to_string(op.channels), op.biasType);
  writer.addOptional("initial_state", state, op.initialStateType);
  writer.addOptional("cu_seqlens", "?", op.cuSeqlensType);
  writer.addFlag("silu", op.silu);
  writer.addTiling(op.tiling);
  writer.addResult("y", tokens, op.dtype);
  if (op.finalStateType)
    writer.addResult("final_state", state, *op.finalStateType);
  return writer.finish(op.deterministic);
}

std::string gdn::toIR(const ChunkGatedDeltaRule &op) {
  requirePositive("keyHeads", op.keyHeads);
  requirePositive("valueHeads", op.valueHeads);
  requirePositive("keySize", op.keySize);
  requirePositive("valueSize", op.valueSize);
  bool packed = op.cuSeqlensType.has_value();
  std::string keys = getTokenShape(packed, op.keyHeads, op.keySize);
  std::string values = getTokenShape(packed, op.valueHeads, op.valueSize);
  std::string gates = getTokenShape(packed, op.valueHeads);
  std::string heads = std::to_string(op.valueHeads);
  std::string state =
      formatv(op.stateVFirst ? "?x{0}x{2}x{1}" : "?x{0}x{1}x{2}", heads,
              op.keySize, op.valueSize);

  FunctionWriter writer("chunk_gated_delta_rule");
  writer.addOperand("q", keys, op.dtype);
  writer.addOperand("k", keys, op.dtype);
  writer.addOperand("v", values, op.dtype);
  writer.addOperand("g", gates, op.gateType);
  writer.addOperand("beta", gates, op.betaType.value_or(op.dtype));
  if (op.hasScale)
    writer.addScalar("scale");
  writer.addOptional("A_log", heads, op.aLogType);
  writer.addOptional("dt_bias", heads, op.dtBiasType);
  writer.addOptional("initial_state", state, op.initialStateType);
  writer.addOptional("cu_seqlens", "?", op.cuSeqlensType);
  writer.addFlag("qk_l2norm", op.qkL2Norm);
  writer.addFlag("beta_sigmoid", op.betaSigmoid);
  writer.addFlag("allow_neg_eigval", op.allowNegEigval);
  writer.addFlag("state_v_first", op.stateVFirst);
  writer.addTiling(op.tiling);
  writer.addResult("o", values, op.dtype);
  if (op.hasFinalState)
    writer.addResult("final_state", state, DType::F32);
  return writer.finish(op.deterministic);
}

//===----------------------------------------------------------------------===//
// Signatures
//===----------------------------------------------------------------------===//

static int64_t toNumber(auto member) { return static_cast<int64_t>(member); }

static int64_t toNumber(std::optional<DType> type) {
  return type ? toNumber(*type) : -1;
}

static OperatorSignature makeSignature(int64_t which,
                                       const std::optional<Tiling> &tiling,
                                       auto... members) {
  const auto &[kind, chunk, slice, stages] = tiling.value_or(Tiling());
  return {{which, chunk, slice, stages, toNumber(members)...},
          tiling ? std::optional(kind) : std::nullopt};
}

// The bindings stop the build when a struct gains a member.

OperatorSignature gdn::getSignature(const CausalConv1d &op) {
  const auto &[channels, width, dtype, weight, bias, initialState, finalState,
               boundaries, stateLength, silu, deterministic, tiling] = op;
  return makeSignature(0, tiling, channels, width, dtype, weight, bias,
                       initialState, finalState, boundaries, stateLength, silu,
                       deterministic);
}

OperatorSignature gdn::getSignature(const ChunkGatedDeltaRule &op) {
  const auto &[h, hv, k, v, dtype, gate, beta, scale, aLog, dtBias,
               initialState, boundaries, finalState, norm, sigmoid, negative,
               vFirst, deterministic, tiling] = op;
  return makeSignature(1, tiling, h, hv, k, v, dtype, gate, beta, scale, aLog,
                       dtBias, initialState, boundaries, finalState, norm,
                       sigmoid, negative, vFirst, deterministic);
}
