// What a slot of `gdn.extend_delta_rule` holds, and where.

#ifndef GDN_DIALECT_GDN_IR_SLOTLAYOUT_H
#define GDN_DIALECT_GDN_IR_SLOTLAYOUT_H

#include "gdn/Dialect/Gdn/IR/Gdn.h"

namespace gdn {

/// A slot has a part for each value head and slice of the schedule. One program
/// owns it, so each part has its own header and its own copy of the keys.
struct SlotLayout {
  /// A dense array, `offset` bytes into the slot.
  struct Field {
    int64_t offset = 0;
    llvm::SmallVector<int64_t, 4> shape;
    mlir::Type element;
  };

  /// The entries of a header, in the order of `tile.require_positions`.
  enum Entry : uint8_t { Stamp, Least, Most, Entries };

  /// `op` must have its schedule.
  explicit SlotLayout(ExtendDeltaRuleOp op);

  /// For each part: the stamp, and the positions at which a call may start.
  Field headers;
  /// As they entered the chunk of the least position: [HV, V, K], or [HV, K, V]
  /// if `isTransposed`, with the sizes of tiles.
  Field states;
  /// For each part, a row for each token from there on. The gates are
  /// activated, and a surprise is the terms that products take, side by side.
  Field keys, surprises, gates, betas;

  bool isTransposed;
  int64_t bytes = 0;
  /// A hash of all that the meaning of those bytes depends on.
  int32_t stamp;

private:
  Field add(llvm::ArrayRef<int64_t> shape, mlir::Type element);
};

} // namespace gdn

#endif // GDN_DIALECT_GDN_IR_SLOTLAYOUT_H
