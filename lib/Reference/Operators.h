// The operators, written as their descriptions in GdnOps.td read.

#ifndef GDN_LIB_REFERENCE_OPERATORS_H
#define GDN_LIB_REFERENCE_OPERATORS_H

#include "Environment.h"

namespace gdn::reference {

llvm::Error evaluateOperator(CausalConv1dOp op, Environment &values);
llvm::Error evaluateOperator(ChunkGatedDeltaRuleOp op, Environment &values);

} // namespace gdn::reference

#endif // GDN_LIB_REFERENCE_OPERATORS_H
