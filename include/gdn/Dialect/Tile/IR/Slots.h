// What a kernel may say of the list that `tile.pool_slot` reads.

#ifndef GDN_DIALECT_TILE_IR_SLOTS_H
#define GDN_DIALECT_TILE_IR_SLOTS_H

#include "llvm/ADT/StringRef.h"

namespace gdn::tile {

/// The author's word that no entry repeats, so that no program reads them all.
inline constexpr llvm::StringLiteral kDistinctAttr = "tile.distinct";

} // namespace gdn::tile

#endif // GDN_DIALECT_TILE_IR_SLOTS_H
