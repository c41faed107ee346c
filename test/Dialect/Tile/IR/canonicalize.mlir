// RUN: gdn-opt %s --canonicalize --cse | FileCheck %s

// CHECK-LABEL: func @splat
//   CHECK-DAG:   %[[FLOATS:.+]] = arith.constant dense<1.500000e+00> : tensor<16x32xbf16>
//   CHECK-DAG:   %[[FLAGS:.+]] = arith.constant dense<true> : tensor<16xi1>
//       CHECK:   %[[KEPT:.+]] = tile.splat %arg0
//       CHECK:   return %[[FLOATS]], %[[FLAGS]], %[[KEPT]]
func.func @splat(%x: i32) -> (tensor<16x32xbf16>, tensor<16xi1>, tensor<16xi32>) {
  %float = arith.constant 1.5 : bf16
  %true = arith.constant true
  %floats = tile.splat %float : tensor<16x32xbf16>
  %flags = tile.splat %true : tensor<16xi1>
  %kept = tile.splat %x : tensor<16xi32>
  return %floats, %flags, %kept : tensor<16x32xbf16>, tensor<16xi1>, tensor<16xi32>
}

// CHECK-LABEL: func @transpose_twice
//  CHECK-NEXT:   %[[ONCE:.+]] = tile.transpose %arg0
//  CHECK-NEXT:   return %arg0, %[[ONCE]]
func.func @transpose_twice(%x: tensor<16x32xf32>) -> (tensor<16x32xf32>, tensor<32x16xf32>) {
  %once = tile.transpose %x : tensor<16x32xf32>
  %twice = tile.transpose %once : tensor<32x16xf32>
  %thrice = tile.transpose %twice : tensor<16x32xf32>
  return %twice, %thrice : tensor<16x32xf32>, tensor<32x16xf32>
}

// CHECK-LABEL: func @transpose_splat
//  CHECK-NEXT:   %[[TWOS:.+]] = arith.constant dense<2> : tensor<32x16xi32>
//  CHECK-NEXT:   return %[[TWOS]]
func.func @transpose_splat() -> tensor<32x16xi32> {
  %twos = arith.constant dense<2> : tensor<16x32xi32>
  %t = tile.transpose %twos : tensor<16x32xi32>
  return %t : tensor<32x16xi32>
}

// CHECK-LABEL: func @requirements_that_hold
//  CHECK-NEXT:   return
func.func @requirements_that_hold(%n: index) {
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  tile.require eq %n, %n, "same value"
  tile.require le %n, %n, "same value"
  tile.require eq %c2, %c2, "same constant"
  tile.require le %c2, %c3, "smaller constant"
  return
}

// CHECK-LABEL: func @requirements_that_may_fail
//       CHECK:   "unknown sizes"
//  CHECK-NEXT:   "unknown limit"
//  CHECK-NEXT:   "unknown size"
//  CHECK-NEXT:   "different constants"
//  CHECK-NEXT:   "larger constant"
//  CHECK-NEXT:   tile.require_boundaries
func.func @requirements_that_may_fail(%n: index, %m: index, %cu: memref<?xi32>) {
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  tile.require eq %n, %m, "unknown sizes"
  tile.require le %c2, %m, "unknown limit"
  tile.require le %n, %c2, "unknown size"
  tile.require eq %c2, %c3, "different constants"
  tile.require le %c3, %c2, "larger constant"
  tile.require_boundaries %cu, %n : memref<?xi32>
  return
}

// An unused load goes, and one after a store is not merged with one before.
// CHECK-LABEL: tile.kernel @effects
//  CHECK-NEXT:   %[[BEFORE:.+]] = tile.load %arg0
//  CHECK-NEXT:   tile.atomic_add %[[BEFORE]], %arg0
//  CHECK-NEXT:   %[[AFTER:.+]] = tile.load %arg0
//  CHECK-NEXT:   tile.store %[[AFTER]], %arg1
//  CHECK-NEXT: }
tile.kernel @effects(%x: memref<?xf32>, %o: memref<?xf32>, %i: index) {
  %unused = tile.load %o[%i] along [0] : memref<?xf32> -> tensor<16xf32>
  %before = tile.load %x[%i] along [0] : memref<?xf32> -> tensor<16xf32>
  tile.atomic_add %before, %x[%i] along [0] : tensor<16xf32> -> memref<?xf32>
  %after = tile.load %x[%i] along [0] : memref<?xf32> -> tensor<16xf32>
  tile.store %after, %o[%i] along [0] : tensor<16xf32> -> memref<?xf32>
}

// CHECK-LABEL: func @workspaces_stay_distinct
//  CHECK-NEXT:   %[[A:.+]] = tile.workspace
//  CHECK-NEXT:   %[[B:.+]] = tile.workspace
//  CHECK-NEXT:   tile.launch @effects grid(%arg0) (%[[A]], %[[B]], %arg0)
func.func @workspaces_stay_distinct(%n: index) {
  %a = tile.workspace(%n) : memref<?xf32>
  %b = tile.workspace(%n) : memref<?xf32>
  %unused = tile.workspace(%n) : memref<?xf32>
  tile.launch @effects grid(%n) (%a, %b, %n) : memref<?xf32>, memref<?xf32>, index
  return
}
