// From tiles to loops over vectors. Passes.td documents each pass.

#ifndef GDN_CONVERSION_TILETOVECTOR_PASSES_H
#define GDN_CONVERSION_TILETOVECTOR_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace gdn::cpu {

/// On a kernel, and on the function made from it: the size of its scratch.
inline constexpr llvm::StringLiteral kScratchBytesAttr = "cpu.scratch_bytes";

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "gdn/Conversion/TileToVector/Passes.h.inc"

} // namespace gdn::cpu

#endif // GDN_CONVERSION_TILETOVECTOR_PASSES_H
