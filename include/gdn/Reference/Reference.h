// What a gdn function means: float64, one token at a time. Nothing here is
// shared with the lowering, so the two can check each other.

#ifndef GDN_REFERENCE_REFERENCE_H
#define GDN_REFERENCE_REFERENCE_H

#include "gdn/Tensors/HostTensor.h"

#include <vector>

namespace mlir::func {
class FuncOp;
} // namespace mlir::func

namespace gdn::reference {

struct Result {
  /// In f64, and not rounded to the result's type.
  HostTensor values;
  /// The error that a compiled program may have. It follows the narrowest type
  /// that the ops on the way to this result compute from or give, and is wider
  /// for a gradient.
  double limit;
  /// Of a pool: for each state, whether it must stay exactly as it was.
  std::vector<bool> untouched;
};

/// False for a program that is written in the tile dialect.
bool canEvaluate(mlir::func::FuncOp function);

/// `inputs` must be ones that the compiled function accepts. A tensor that goes
/// from one op to the next is rounded to its type, as the IR says.
///
/// Gives the function's results, and then what becomes of each pool.
llvm::Expected<std::vector<Result>> evaluate(mlir::func::FuncOp function,
                                             llvm::ArrayRef<HostTensor> inputs);

struct Comparison {
  /// RMS(actual - expected) / RMS(expected). NaN if a value is not finite.
  double error = 0;
  double limit = 0;
  /// How many values are NaN or infinite.
  int64_t notFiniteActual = 0, notFiniteExpected = 0;
  /// How many values of a pool differ in states that the call must not touch.
  /// Those states count for nothing else.
  int64_t strayWrites = 0;

  bool passes() const { return error <= limit && strayWrites == 0; }
};

/// The shapes must be equal. NaN and infinity never pass, not even where the
/// reference has them too, since nothing would have been checked there.
Comparison compare(const HostTensor &actual, const Result &expected);

} // namespace gdn::reference

#endif // GDN_REFERENCE_REFERENCE_H
