// Every op's description has an example, and it parses and verifies.

// RUN: %python %S/../../Inputs/check_examples.py %root/include/gdn/Dialect/Tile/IR/TileOps.td | FileCheck %s

// CHECK: tile.workspace
// CHECK: tile.kernel
// CHECK: tile.iota
