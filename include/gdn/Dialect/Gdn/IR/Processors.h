// The part of a schedule that changes no bit: how many processors a call with
// few long sequences should spread over.

#ifndef GDN_DIALECT_GDN_IR_PROCESSORS_H
#define GDN_DIALECT_GDN_IR_PROCESSORS_H

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Operation.h"

namespace gdn {

inline constexpr llvm::StringLiteral kProcessorsAttr = "tile.processors";

/// Zero if the op has one arrangement for all calls.
inline int64_t getProcessors(mlir::Operation *op) {
  auto count = op->getAttrOfType<mlir::IntegerAttr>(kProcessorsAttr);
  return count ? int64_t(count.getValue().getLimitedValue(INT32_MAX)) : 0;
}

} // namespace gdn

#endif // GDN_DIALECT_GDN_IR_PROCESSORS_H
