// Passes over the host function. Passes.td documents them.

#ifndef GDN_TARGET_HOST_PASSES_H
#define GDN_TARGET_HOST_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace gdn {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "gdn/Target/Host/Passes.h.inc"

} // namespace gdn

#endif // GDN_TARGET_HOST_PASSES_H
