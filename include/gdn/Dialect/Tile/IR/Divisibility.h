// What is known of the low bits of an index.

#ifndef GDN_DIALECT_TILE_IR_DIVISIBILITY_H
#define GDN_DIALECT_TILE_IR_DIVISIBILITY_H

#include "mlir/IR/OpDefinition.h"

namespace gdn::tile {

/// The largest power of two, up to kMaxAlignment, that is sure to divide
/// `index`.
int64_t getDivisor(mlir::OpFoldResult index);

} // namespace gdn::tile

#endif // GDN_DIALECT_TILE_IR_DIVISIBILITY_H
