// The pass that prints FLOP counts. Passes.td documents it.

#ifndef GDN_ANALYSIS_FLOPS_PASSES_H
#define GDN_ANALYSIS_FLOPS_PASSES_H

#include "gdn/Analysis/Flops.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace gdn::flops {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "gdn/Analysis/Flops/Passes.h.inc"

} // namespace gdn::flops

#endif // GDN_ANALYSIS_FLOPS_PASSES_H
