// Finds the part of a kernel that each role runs, and the values that cross.

#ifndef GDN_DIALECT_TILEGPU_TRANSFORMS_SLICING_H
#define GDN_DIALECT_TILEGPU_TRANSFORMS_SLICING_H

#include "gdn/Dialect/Tile/IR/Roles.h"

namespace gdn::tilegpu {

/// A bit for each role, by its position.
using RoleSet = uint32_t;

/// Values that one role hands to the same others, in one turn.
struct Message {
  unsigned sender = 0;
  RoleSet receivers = 0;
  llvm::SmallVector<mlir::Value> values;
};

class Slicing {
public:
  Slicing(tile::KernelOp kernel, llvm::ArrayRef<tile::Role> roles);

  bool runs(unsigned role, mlir::Operation *op) const {
    return ops.lookup(op) >> role & 1;
  }
  bool computes(unsigned role, mlir::Value value) const {
    return computed.lookup(value) >> role & 1;
  }

  /// All of a message's values come before the first use of any by a receiver.
  /// The kernel's own order is thus one in which no role waits, so the roles
  /// cannot deadlock, however few slots they have.
  llvm::ArrayRef<Message> getMessages() const { return messages; }

private:
  std::optional<unsigned> findOwner(mlir::Value value) const;
  void need(unsigned role, mlir::Value value);
  void need(unsigned role, mlir::Operation *op);
  void groupMessages(mlir::Block &block);

  llvm::ArrayRef<tile::Role> roles;
  llvm::DenseMap<mlir::Operation *, RoleSet> ops;
  llvm::DenseMap<mlir::Value, RoleSet> computed, received;
  llvm::SmallVector<std::pair<unsigned, mlir::Value>> worklist;
  llvm::SmallVector<Message> messages;
};

} // namespace gdn::tilegpu

#endif // GDN_DIALECT_TILEGPU_TRANSFORMS_SLICING_H
