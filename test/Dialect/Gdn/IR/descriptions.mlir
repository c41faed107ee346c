// Every op's description has an example, and it parses and verifies.

// RUN: %python %S/../../Inputs/check_examples.py %root/include/gdn/Dialect/Gdn/IR/GdnOps.td | FileCheck %s

// CHECK: #gdn.schedule
// CHECK: gdn.causal_conv1d
// CHECK: gdn.chunk_gated_delta_rule
