// The passes that Passes.td declares.

#ifndef GDN_CONVERSION_TILEGPUTOEMITC_PASSES_H
#define GDN_CONVERSION_TILEGPUTOEMITC_PASSES_H

#include "mlir/Pass/Pass.h"

namespace gdn {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "gdn/Conversion/TileGpuToEmitC/Passes.h.inc"

} // namespace gdn

#endif // GDN_CONVERSION_TILEGPUTOEMITC_PASSES_H
