// The operators, written as their descriptions in the dialect read.

#ifndef GDN_LIB_REFERENCE_OPERATORS_H
#define GDN_LIB_REFERENCE_OPERATORS_H

#include "Environment.h"

#include <cmath>

namespace gdn::reference {

// Each fills in results that have been allocated and hold zeros.
#define GDN_OPERATOR(Op) void compute(Op op, Environment &values);
#include "gdn/Dialect/Gdn/IR/GdnSignatures.inc"

/// It reads only the shapes of the operands.
Extents getShape(mlir::OpResult result, const Environment &values);

/// The tokens from `begin` to `end` of one row of the batch.
struct Sequence {
  int64_t size() const { return end - begin; }

  int64_t row, begin, end;
};

std::vector<Sequence> getSequences(Operator op, const Environment &values);

/// The state in `pool` of each sequence, and nothing for one that is padding or
/// empty. They are marked as changed. `slots` may be absent.
std::vector<std::optional<View>> claimStates(mlir::Value pool,
                                             mlir::Value slots,
                                             llvm::ArrayRef<Sequence> sequences,
                                             Environment &values);

/// Zeros for an operand that is absent.
Vector readOrZeros(mlir::Value value, int64_t size, const Environment &values);

inline double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

double dot(llvm::ArrayRef<double> a, llvm::ArrayRef<double> b);
Vector times(double factor, Vector x);
/// sum += factor * x
void addScaled(llvm::MutableArrayRef<double> sum, double factor,
               llvm::ArrayRef<double> x);

} // namespace gdn::reference

#endif // GDN_LIB_REFERENCE_OPERATORS_H
