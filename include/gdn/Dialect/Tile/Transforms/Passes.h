// The passes that Passes.td declares.

#ifndef GDN_DIALECT_TILE_TRANSFORMS_PASSES_H
#define GDN_DIALECT_TILE_TRANSFORMS_PASSES_H

#include "mlir/Pass/Pass.h"

namespace gdn::tile {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "gdn/Dialect/Tile/Transforms/Passes.h.inc"

} // namespace gdn::tile

#endif // GDN_DIALECT_TILE_TRANSFORMS_PASSES_H
