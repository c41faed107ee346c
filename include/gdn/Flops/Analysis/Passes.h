// The pass that prints FLOP counts. Passes.td documents it.

#ifndef GDN_FLOPS_ANALYSIS_PASSES_H
#define GDN_FLOPS_ANALYSIS_PASSES_H

#include "gdn/Flops/Analysis.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace gdn::flops {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "gdn/Flops/Analysis/Passes.h.inc"

} // namespace gdn::flops

#endif // GDN_FLOPS_ANALYSIS_PASSES_H
