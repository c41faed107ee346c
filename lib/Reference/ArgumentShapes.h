// The sizes of a function's arguments for given sequence lengths.

#ifndef GDN_LIB_REFERENCE_ARGUMENTSHAPES_H
#define GDN_LIB_REFERENCE_ARGUMENTSHAPES_H

#include "gdn/Dialect/Gdn/IR/Gdn.h"
#include "gdn/Tensors/HostTensor.h"

namespace gdn::reference {

/// Follows each operator's operands back through the views to the arguments.
/// `lengths` must have a sum that fits, and may be empty.
llvm::Expected<std::vector<Extents>>
inferArgumentShapes(mlir::func::FuncOp function,
                    llvm::ArrayRef<int64_t> lengths);

/// Whether `argument` is a vector of integers, which is taken for boundaries
/// unless an operator gives it another role.
bool isBoundaries(mlir::Value argument);

} // namespace gdn::reference

#endif // GDN_LIB_REFERENCE_ARGUMENTSHAPES_H
