// What a builder can keep from `tile-mirror`.

#ifndef GDN_DIALECT_TILE_IR_UPRIGHT_H
#define GDN_DIALECT_TILE_IR_UPRIGHT_H

#include "llvm/ADT/StringRef.h"

namespace gdn::tile {

/// A BoolAttr on an op without regions. If true, the op's matrices stay as they
/// are, as those of a load do. It changes no value.
inline constexpr llvm::StringLiteral kUprightAttr = "tile.upright";

} // namespace gdn::tile

#endif // GDN_DIALECT_TILE_IR_UPRIGHT_H
