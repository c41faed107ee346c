// A CPU mirrors its walks for the sake of the state. Work on [C, K] matrices is
// better left as they lie in memory, with vectors along the channels.

#ifndef GDN_CONVERSION_GDNTOTILE_DECAYS_UPRIGHT_H
#define GDN_CONVERSION_GDNTOTILE_DECAYS_UPRIGHT_H

#include "Builder/Tags.h"

#include "gdn/Dialect/Tile/IR/Upright.h"

namespace gdn::build {

/// It may hold no loop, but within an inner scope that is not `upright`.
struct UprightScope : TagScope {
  explicit UprightScope(Builder &builder, bool upright = true)
      : TagScope(builder, tile::kUprightAttr,
                 [](mlir::Operation *) { return true; }) {
    tile::KernelOp kernel = getKernel(builder);
    if (kernel.getMirror() && kernel.getWarps() == 1)
      tag = builder.getBoolAttr(upright);
  }
};

} // namespace gdn::build

#endif // GDN_CONVERSION_GDNTOTILE_DECAYS_UPRIGHT_H
