// Writes the text of a function that holds one op.

#ifndef GDN_LIB_JIT_FUNCTIONWRITER_H
#define GDN_LIB_JIT_FUNCTIONWRITER_H

#include "gdn/Jit.h"

#include "llvm/ADT/StringRef.h"

namespace gdn {

/// Arguments and results come in the order in which they are added. A `shape`
/// is as in "?x?x128".
class FunctionWriter {
public:
  FunctionWriter(llvm::StringRef name, bool deterministic, int64_t segment = 0)
      : name(name), mode(deterministic ? "det" : "nondet"), segment(segment) {}

  void addOperand(llvm::StringRef operand, llvm::StringRef shape, DType dtype);
  /// An f32 operand whose type carries the mode.
  void addSavedOperand(llvm::StringRef operand, llvm::StringRef shape);
  /// An operand whose type the op's syntax leaves out.
  void addLike(llvm::StringRef operand, llvm::StringRef model);
  /// Does nothing without a type. The op's keyword defaults to the argument's
  /// name in lower case.
  void addOptional(llvm::StringRef operand, llvm::StringRef shape,
                   std::optional<DType> dtype, llvm::StringRef keyword = "");
  void addPool(llvm::StringRef shape, DType dtype);
  void addScalar(llvm::StringRef operand);

  void addFlag(llvm::StringRef flag, bool isSet);
  void addTiling(const std::optional<Tiling> &tiling);

  void addResult(llvm::StringRef result, llvm::StringRef shape, DType dtype);
  /// A result whose type the op's syntax leaves out. Does nothing if there is
  /// no argument called `model`.
  void addResultLike(llvm::StringRef result, llvm::StringRef model,
                     bool isReturned = true);
  /// The same for the limbs of the gradient of `model`.
  void addLimbsLike(llvm::StringRef result, llvm::StringRef model,
                    bool isReturned);
  /// An f32 result whose type carries the mode.
  void addSavedResult(llvm::StringRef result, llvm::StringRef shape,
                      bool isReturned = true);
  bool returnsNothing() const { return returned.empty(); }

  std::string finish() const;

private:
  struct Value {
    std::string name, type;
  };
  using Texts = std::vector<std::string>;

  std::string getSavedType(llvm::StringRef shape) const;
  const Value *findArgument(llvm::StringRef argument) const;
  void addKeyword(llvm::StringRef keyword, Value argument);

  llvm::StringRef name;
  llvm::StringRef mode;
  int64_t segment;
  std::vector<Value> arguments, returned;
  Texts operands, operandTypes, attributes, results, resultTypes;
  std::string keywords;
};

} // namespace gdn

#endif // GDN_LIB_JIT_FUNCTIONWRITER_H
