// RUN: gdn-opt %s --tile-simplify --tile-verify-kernels | FileCheck %s

// `canonicalize` would convert straight to bf16, which no back end does.
// CHECK-LABEL: tile.kernel @stays_valid
//   CHECK-NOT:   scf.for
//       CHECK:   arith.sitofp {{.*}} to tensor<16xf32>
//  CHECK-NEXT:   arith.truncf
tile.kernel @stays_valid(%o: memref<16xbf16>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  scf.for %once = %c0 to %c1 step %c1 {
    %i = tile.iota : tensor<16xi32>
    %wide = arith.sitofp %i : tensor<16xi32> to tensor<16xf32>
    %narrow = arith.truncf %wide : tensor<16xf32> to tensor<16xbf16>
    tile.store %narrow, %o[%once] along [0] : tensor<16xbf16> -> memref<16xbf16>
  }
}

// CHECK-LABEL: func @requirements
//   CHECK-NOT:   holds
//       CHECK:   may fail
func.func @requirements(%x: memref<?xf32>) {
  %c0 = arith.constant 0 : index
  %n = memref.dim %x, %c0 : memref<?xf32>
  tile.require eq %n, %n, "holds"
  tile.require eq %n, %c0, "may fail"
  return
}
