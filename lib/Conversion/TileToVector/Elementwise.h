// `arith` and `math` ops on scalars and vectors of register types.

#ifndef GDN_LIB_CONVERSION_TILETOVECTOR_ELEMENTWISE_H
#define GDN_LIB_CONVERSION_TILETOVECTOR_ELEMENTWISE_H

#include "Emitter.h"

namespace gdn::cpu {

/// Does to `operands` what `op` does to each element. A constant gives a
/// scalar.
mlir::Value emitElementwise(Emitter &emit, mlir::Operation *op,
                            mlir::ValueRange operands);

} // namespace gdn::cpu

#endif // GDN_LIB_CONVERSION_TILETOVECTOR_ELEMENTWISE_H
