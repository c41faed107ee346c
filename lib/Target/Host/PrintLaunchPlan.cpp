// The tile-print-launch-plan pass.

#include "gdn/Target/Host/Passes.h"
#include "gdn/Target/Host/PlanBuilder.h"

namespace gdn {
#define GEN_PASS_DEF_PRINTLAUNCHPLAN
#include "gdn/Target/Host/Passes.h.inc"

namespace {
struct PrintLaunchPlan : impl::PrintLaunchPlanBase<PrintLaunchPlan> {
  void runOnOperation() override {
    markAllAnalysesPreserved();
    mlir::FailureOr<LaunchPlan> plan = buildLaunchPlan(getOperation());
    if (mlir::failed(plan))
      return signalPassFailure();
    plan->print(llvm::outs());
    llvm::outs().flush();
  }
};
} // namespace
} // namespace gdn
