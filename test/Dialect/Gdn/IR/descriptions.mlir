// Every op's description has an example, and it parses and verifies.

// RUN: %python %S/../../Inputs/check_examples.py %root/include/gdn/Dialect/Gdn/IR/*.td | FileCheck %s

// CHECK-DAG: #gdn.schedule
// CHECK-DAG: #gdn.mask
// CHECK-DAG: gdn.causal_conv1d
// CHECK-DAG: gdn.chunk_gated_delta_rule
