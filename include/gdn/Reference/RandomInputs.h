// Inputs that make a check worth passing.

#ifndef GDN_REFERENCE_RANDOMINPUTS_H
#define GDN_REFERENCE_RANDOMINPUTS_H

#include "gdn/Tensors/HostTensor.h"

#include <vector>

namespace mlir::func {
class FuncOp;
} // namespace mlir::func

namespace gdn::reference {

/// One tensor for each argument, for sequences of the given `lengths`.
///
/// Dynamic sizes and distributions follow from how the ops use an argument:
/// keys have unit length, beta lies between 0 and 1, and three heads in four
/// decay slowly, so that an error in the carried state stays visible.
///
/// A tile program says nothing of the kind. There each dynamic size is the sum
/// of `lengths`, floats are normal, and a vector of integers holds boundaries.
///
/// `lengths` may be empty if nothing depends on it.
llvm::Expected<std::vector<HostTensor>>
makeRandomInputs(mlir::func::FuncOp function, llvm::ArrayRef<int64_t> lengths,
                 uint64_t seed);

} // namespace gdn::reference

#endif // GDN_REFERENCE_RANDOMINPUTS_H
