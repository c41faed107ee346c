// The passes that Passes.td declares.

#ifndef GDN_DIALECT_GDN_TRANSFORMS_PASSES_H
#define GDN_DIALECT_GDN_TRANSFORMS_PASSES_H

#include "mlir/Pass/Pass.h"

namespace gdn {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "gdn/Dialect/Gdn/Transforms/Passes.h.inc"

} // namespace gdn

#endif // GDN_DIALECT_GDN_TRANSFORMS_PASSES_H
