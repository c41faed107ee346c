// Passes over the host function.

#ifndef GDN_TARGET_HOST_PASSES_TD
#define GDN_TARGET_HOST_PASSES_TD

include "mlir/Pass/PassBase.td"

def PrintLaunchPlan : Pass<"tile-print-launch-plan", "::mlir::ModuleOp"> {
  let summary = "Prints the launch plan of the host function";
  let description = [{
    Writes to the standard output what the runtime would check, allocate and
    launch, with every size as an expression. The IR is left as it is. Needs the
    `gdn` ops converted.
  }];
}

#endif // GDN_TARGET_HOST_PASSES_TD
