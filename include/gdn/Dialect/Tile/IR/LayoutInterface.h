// Lets a back end's dialect say how its layouts pass through tile ops.

#ifndef GDN_DIALECT_TILE_IR_LAYOUTINTERFACE_H
#define GDN_DIALECT_TILE_IR_LAYOUTINTERFACE_H

#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/DialectInterface.h"

namespace gdn::tile {

/// For the dialect of a tile's encoding. Each gives the result's encoding.
struct LayoutInterface : mlir::DialectInterface::Base<LayoutInterface> {
  LayoutInterface(mlir::Dialect *dialect) : Base(dialect) {}

  virtual mlir::Attribute transpose(mlir::RankedTensorType matrix) const = 0;
  virtual mlir::Attribute reduce(mlir::RankedTensorType matrix,
                                 int64_t axis) const = 0;
};

} // namespace gdn::tile

#endif // GDN_DIALECT_TILE_IR_LAYOUTINTERFACE_H
