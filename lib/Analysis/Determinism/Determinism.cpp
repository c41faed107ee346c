// Applies the four rules of determinism to every kernel and launch.

#include "gdn/Analysis/Determinism.h"

#include "Rules.h"

using namespace mlir;
using namespace gdn;
using namespace gdn::determinism;

static bool isDet(Launch launch) { return !launch.kernel.getNondet(); }

/// Runs all the checks even if one fails, to report as much as possible.
static LogicalResult checkLaunch(Launch launch) {
  bool proved = !launch.op || succeeded(checkAliasing(launch));
  proved &= succeeded(checkRaces(launch));
  proved &= succeeded(checkSumBounds(launch));
  return success(proved);
}

static LogicalResult checkHost(func::FuncOp host, ArrayRef<Launch> launches) {
  if (llvm::none_of(launches, isDet))
    return success();
  if (failed(checkKnownOps(host)))
    return failure();
  bool proved = true;
  for (Launch launch : make_filter_range(launches, isDet))
    proved &= succeeded(checkLaunch(launch));
  return success(succeeded(checkInitialization(host, launches)) && proved);
}

LogicalResult gdn::verifyDeterminism(ModuleOp module) {
  bool proved = true;
  SetVector<tile::KernelOp> unlaunched;
  module.walk([&](tile::KernelOp kernel) {
    if (kernel.getNondet())
      return;
    proved &= succeeded(checkKnownOps(kernel));
    unlaunched.insert(kernel);
  });
  if (!proved)
    return failure();

  SymbolTableCollection symbols;
  module.walk([&](func::FuncOp host) {
    SmallVector<Launch> launches;
    for (tile::LaunchOp op : host.getOps<tile::LaunchOp>()) {
      auto kernel = symbols.lookupNearestSymbolFrom<tile::KernelOp>(
          op, op.getKernelAttr());
      launches.push_back({kernel, op});
      unlaunched.remove(kernel);
    }
    proved &= succeeded(checkHost(host, launches));
  });
  for (tile::KernelOp kernel : unlaunched)
    proved &= succeeded(checkLaunch({kernel, nullptr}));
  return success(proved);
}
