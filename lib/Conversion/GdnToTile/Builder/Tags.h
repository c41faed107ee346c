// Tags on ops, which say where or when they run, and change no value.

#ifndef GDN_CONVERSION_GDNTOTILE_BUILDER_TAGS_H
#define GDN_CONVERSION_GDNTOTILE_BUILDER_TAGS_H

#include "Builder/Tile.h"

#include "gdn/Dialect/Tile/IR/Roles.h"

namespace gdn::build {

/// The one that is being built.
inline tile::KernelOp getKernel(Builder &builder) {
  return builder.getBlock()->getParent()->getParentOfType<tile::KernelOp>();
}

/// Tags the ops that are built while it lives, but for those of an inner scope.
class TagScope {
public:
  TagScope(const TagScope &) = delete;

  ~TagScope() {
    if (!tag)
      return;
    for (mlir::Operation *op = getLast(); op != last; op = op->getPrevNode())
      op->walk([&](mlir::Operation *inner) {
        if (!inner->hasAttr(name) && takesTag(inner))
          inner->setAttr(name, tag);
      });
  }

protected:
  using Filter = bool (*)(mlir::Operation *);

  TagScope(Builder &builder, llvm::StringRef name, Filter takesTag)
      : builder(builder), name(name), takesTag(takesTag), last(getLast()) {}

  /// The scope does nothing while this is absent.
  mlir::Attribute tag;

private:
  mlir::Operation *getLast() const {
    mlir::Block::iterator next = builder.getInsertionPoint();
    return next == builder.getBlock()->begin() ? nullptr : &*std::prev(next);
  }

  Builder &builder;
  llvm::StringRef name;
  Filter takesTag;
  mlir::Operation *last;
};

/// Keeps a GPU from reusing equal work of before, which would hold registers.
struct AgainScope : TagScope {
  /// A kernel of one warp, as a CPU's are, is left alone unless `always`. So is
  /// one that a GPU mirrors, which it does to spread matrices over more warps.
  explicit AgainScope(Builder &builder, bool always = false)
      : TagScope(builder, tile::kAgainAttr, [](mlir::Operation *op) {
          return tile::takesRole(op) || mlir::isa<tile::BroadcastOp>(op);
        }) {
    tile::KernelOp kernel = getKernel(builder);
    if (always || (kernel.getWarps() > 1 && !kernel.getMirror()))
      tag = mlir::DistinctAttr::create(builder.getUnitAttr());
  }
};

/// Gives ops to the role that computed `model`, if it names one.
struct SameRoleScope : TagScope {
  explicit SameRoleScope(Tile model)
      : TagScope(model.getBuilder(), tile::kRoleAttr, tile::takesRole) {
    tag = model.getValue().getDefiningOp()->getAttr(tile::kRoleAttr);
  }
};

/// What `build` gives, under an AgainScope.
template <typename Build>
auto again(Builder &builder, Build build) {
  AgainScope scope(builder);
  return build();
}

/// Has the result `x` of an elementwise op wait in shared memory.
inline Tile setAside(Tile x) {
  x.getValue().getDefiningOp()->setAttr(tile::kAsideAttr,
                                        x.getBuilder().getUnitAttr());
  return x;
}

} // namespace gdn::build

#endif // GDN_CONVERSION_GDNTOTILE_BUILDER_TAGS_H
