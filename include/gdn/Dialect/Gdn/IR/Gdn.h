// The gdn dialect. The .td files beside this one document it.

#ifndef GDN_DIALECT_GDN_IR_GDN_H
#define GDN_DIALECT_GDN_IR_GDN_H

#include "gdn/Dialect/Gdn/IR/Fields.h"
#include "gdn/Dialect/Tile/IR/Tile.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

#include "gdn/Dialect/Gdn/IR/GdnDialect.h.inc"
#include "gdn/Dialect/Gdn/IR/GdnEnums.h.inc"

#define GET_ATTRDEF_CLASSES
#include "gdn/Dialect/Gdn/IR/GdnAttrs.h.inc"

#include "gdn/Dialect/Gdn/IR/GdnInterfaces.h.inc"

#define GET_OP_CLASSES
#include "gdn/Dialect/Gdn/IR/GdnOps.h.inc"

namespace gdn {

/// Calls `visit` with `op` as its own type. So an op that `visit` does not take
/// stops the build.
decltype(auto) visitOperator(Operator op, auto visit) {
#define GDN_OPERATOR(Op)                                                       \
  if (auto typed = dyn_cast<Op>(*op))                                          \
    return visit(typed);
#include "gdn/Dialect/Gdn/IR/GdnSignatures.inc"
  llvm_unreachable("the list has every operator");
}

/// The value columns that a program of a fold takes. They are few, since a fold
/// is short of parallel work.
inline constexpr int64_t kFoldSlice = 32;

/// The chunk in which a CPU finds states. Its backward finds them again in the
/// same chunks, so that a state has the same bits whether it was saved or not.
inline constexpr int64_t kSimdStateChunk = 16;

/// `size`, padded to a size that this family's tiles can have.
int64_t getTileSize(ScheduleKind kind, int64_t size);

} // namespace gdn

#endif // GDN_DIALECT_GDN_IR_GDN_H
