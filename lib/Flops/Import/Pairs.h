// Work for each pair of a query and a key, where no mask describes the pairs.

#ifndef GDN_LIB_FLOPS_IMPORT_PAIRS_H
#define GDN_LIB_FLOPS_IMPORT_PAIRS_H

#include "Function.h"
#include "Model.h"

namespace gdn::importer {

enum class Pairs : uint8_t {
  /// A query with each complete group up to it.
  Scored,
  /// A query with each key that it gets.
  Selected,
};

/// Calls `emit` in a loop over the documents, with the number of their pairs.
/// Gives a scalar that depends on `x` and on all that `emit` gave.
mlir::Value
emitForPairs(Function &f, mlir::Value boundaries, const Selection &selection,
             Pairs which, mlir::Value x,
             llvm::function_ref<mlir::Value(mlir::Value count)> emit);

} // namespace gdn::importer

#endif // GDN_LIB_FLOPS_IMPORT_PAIRS_H
