// Lets the schedule's name decide whether hand-written kernels have roles.

#include "gdn/Dialect/Tile/IR/Roles.h"
#include "gdn/Dialect/Tile/Transforms/Passes.h"

namespace gdn::tile {
#define GEN_PASS_DEF_SELECTROLES
#include "gdn/Dialect/Tile/Transforms/Passes.h.inc"
} // namespace gdn::tile

using namespace mlir;
using namespace gdn::tile;

namespace {

void addDefaultRoles(KernelOp kernel) {
  int64_t warps = kernel.getWarps();
  SmallVector<Role> roles{{"compute", warps}, {kLoadRole}};
  bool multiplies = false, loads = false, tagged = false;
  kernel.walk([&](Operation *op) {
    auto dot = dyn_cast<DotOp>(op);
    multiplies |= dot && suitsWarpGroups(dot, warps);
    loads |= findRole(op, roles) == 1;
    tagged |= op->hasAttr(kRoleAttr);
  });
  if (multiplies && !tagged)
    setRoles(kernel, ArrayRef(roles).take_front(loads ? 2 : 1));
}

struct SelectRoles : gdn::tile::impl::SelectRolesBase<SelectRoles> {
  using Base::Base;

  void runOnOperation() override {
    KernelOp kernel = getOperation();
    if (failed(verifyRoles(kernel)))
      return signalPassFailure();
    if (!enable)
      kernel->removeAttr(kRolesAttr);
    else if (!kernel->hasAttr(kRolesAttr))
      addDefaultRoles(kernel);
  }
};

} // namespace
