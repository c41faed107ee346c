// How an op answers for its own cost. Interface.td documents it.

#ifndef GDN_FLOPS_ANALYSIS_INTERFACE_H
#define GDN_FLOPS_ANALYSIS_INTERFACE_H

#include "mlir/IR/OpDefinition.h"

namespace gdn::flops {
class Counter;
} // namespace gdn::flops

#include "gdn/Flops/Analysis/Interface.h.inc"

#endif // GDN_FLOPS_ANALYSIS_INTERFACE_H
