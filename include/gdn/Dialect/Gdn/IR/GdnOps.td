// The gdn dialect: the operators of a linear-attention layer on whole tensors.

#ifndef GDN_DIALECT_GDN_IR_GDNOPS_TD
#define GDN_DIALECT_GDN_IR_GDNOPS_TD

include "gdn/Dialect/Gdn/IR/ConvOps.td"
include "gdn/Dialect/Gdn/IR/DecodeOps.td"
include "gdn/Dialect/Gdn/IR/DeltaRuleOps.td"
include "gdn/Dialect/Gdn/IR/DenseOps.td"
include "gdn/Dialect/Gdn/IR/LimbOps.td"
include "gdn/Dialect/Gdn/IR/NormOps.td"
include "gdn/Dialect/Gdn/IR/SegmentOps.td"

#endif // GDN_DIALECT_GDN_IR_GDNOPS_TD
