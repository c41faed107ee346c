// From vectors to the LLVM dialect. Passes.td documents each pass.

#ifndef GDN_TARGET_CPU_PASSES_H
#define GDN_TARGET_CPU_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace gdn::cpu {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "gdn/Target/Cpu/Passes.h.inc"

} // namespace gdn::cpu

#endif // GDN_TARGET_CPU_PASSES_H
