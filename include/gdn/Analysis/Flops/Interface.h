// How an op answers for its own cost. Interface.td documents it.

#ifndef GDN_ANALYSIS_FLOPS_INTERFACE_H
#define GDN_ANALYSIS_FLOPS_INTERFACE_H

#include "mlir/IR/OpDefinition.h"

namespace gdn::flops {
class Counter;
} // namespace gdn::flops

#include "gdn/Analysis/Flops/Interface.h.inc"

#endif // GDN_ANALYSIS_FLOPS_INTERFACE_H
