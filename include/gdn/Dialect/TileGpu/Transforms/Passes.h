// The passes that Passes.td declares.

#ifndef GDN_DIALECT_TILEGPU_TRANSFORMS_PASSES_H
#define GDN_DIALECT_TILEGPU_TRANSFORMS_PASSES_H

#include "mlir/Pass/Pass.h"

namespace gdn::tilegpu {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "gdn/Dialect/TileGpu/Transforms/Passes.h.inc"

} // namespace gdn::tilegpu

#endif // GDN_DIALECT_TILEGPU_TRANSFORMS_PASSES_H
