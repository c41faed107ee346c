// Tags ops with the role that runs them. The back end derives all else.

#ifndef GDN_CONVERSION_GDNTOTILE_ROLESCOPE_H
#define GDN_CONVERSION_GDNTOTILE_ROLESCOPE_H

#include "Tile.h"

#include "gdn/Dialect/Tile/IR/Roles.h"

namespace gdn::build {

/// One warp that loads and activates gates, and sums them up.
inline constexpr llvm::StringLiteral kGatesRole = "gates";

/// For the kernel that is being built. Untagged ops go to the first role.
inline void declareRoles(Builder &builder, llvm::ArrayRef<tile::Role> roles) {
  tile::setRoles(
      builder.getBlock()->getParent()->getParentOfType<tile::KernelOp>(),
      roles);
}

/// Gives the role `name` the ops that are built while it lives, but for those
/// of an inner scope. It does nothing in a kernel that has no such role.
class RoleScope {
public:
  RoleScope(Builder &builder, llvm::StringRef name)
      : builder(builder), name(name), last(getLast()) {}
  RoleScope(const RoleScope &) = delete;

  ~RoleScope() {
    auto kernel =
        builder.getBlock()->getParent()->getParentOfType<tile::KernelOp>();
    if (llvm::none_of(tile::getRoles(kernel), [&](const tile::Role &role) {
          return role.name == name;
        }))
      return;
    for (mlir::Operation *op = getLast(); op != last; op = op->getPrevNode())
      op->walk([&](mlir::Operation *inner) {
        if (!inner->hasAttr(tile::kRoleAttr) && tile::takesRole(inner))
          inner->setAttr(tile::kRoleAttr, builder.getStringAttr(name));
      });
  }

private:
  mlir::Operation *getLast() const {
    mlir::Block::iterator next = builder.getInsertionPoint();
    return next == builder.getBlock()->begin() ? nullptr : &*std::prev(next);
  }

  Builder &builder;
  llvm::StringRef name;
  mlir::Operation *last;
};

/// What `build` gives, under a RoleScope.
template <typename Build>
auto inRole(Builder &builder, llvm::StringRef name, Build build) {
  RoleScope scope(builder, name);
  return build();
}

} // namespace gdn::build

#endif // GDN_CONVERSION_GDNTOTILE_ROLESCOPE_H
