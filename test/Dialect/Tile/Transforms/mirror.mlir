// RUN: gdn-opt %s --tile-mirror --tile-simplify | FileCheck %s

// The transposes on the way in and out cancel, and the loop carries the other shape.
// CHECK-LABEL: tile.kernel @mirrored
//   CHECK-NOT:   mirror
//       CHECK:   %[[A:.+]] = tile.load {{.*}} -> tensor<16x32xf32>
//       CHECK:   %[[B:.+]] = tile.load {{.*}} -> tensor<32x64xf32>
//       CHECK:   %[[R:.+]] = scf.for {{.*}} -> (tensor<16x64xf32>)
//       CHECK:     %[[SUMS:.+]] = tile.reduce add %{{.+}} axis 0 : tensor<16x64xf32>
//       CHECK:     %[[WIDE:.+]] = tile.broadcast %[[SUMS]] axis 0 : tensor<64xf32> -> tensor<16x64xf32>
//       CHECK:     tile.dot %[[A]], %[[B]], %[[WIDE]]
//       CHECK:   tile.store %[[R]],
tile.kernel @mirrored(%m: memref<64x64xf32>, %n: index) attributes {mirror} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant dense<0.0> : tensor<64x16xf32>
  %a = tile.load %m[%c0, %c0] along [0, 1] : memref<64x64xf32> -> tensor<16x32xf32>
  %b = tile.load %m[%c0, %c0] along [0, 1] : memref<64x64xf32> -> tensor<32x64xf32>
  %at = tile.transpose %a : tensor<16x32xf32>
  %bt = tile.transpose %b : tensor<32x64xf32>
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%z = %zero) -> tensor<64x16xf32> {
    %sums = tile.reduce add %z axis 1 : tensor<64x16xf32>
    %wide = tile.broadcast %sums axis 1 : tensor<64xf32> -> tensor<64x16xf32>
    %next = tile.dot %bt, %at, %wide : tensor<64x32xf32>, tensor<32x16xf32> -> tensor<64x16xf32>
    scf.yield %next : tensor<64x16xf32>
  }
  %rt = tile.transpose %r : tensor<64x16xf32>
  tile.store %rt, %m[%c0, %c0] along [0, 1] : tensor<16x64xf32> -> memref<64x64xf32>
}

// An inverse is of the lower triangle either way.
// CHECK-LABEL: tile.kernel @inverse
//       CHECK:   %[[L:.+]] = tile.load
//  CHECK-NEXT:   %[[T:.+]] = tile.tri_inverse %[[L]]
//  CHECK-NEXT:   tile.store %[[T]],
tile.kernel @inverse(%m: memref<16x16xf32>) attributes {mirror} {
  %c0 = arith.constant 0 : index
  %l = tile.load %m[%c0, %c0] along [0, 1] : memref<16x16xf32> -> tensor<16x16xf32>
  %t = tile.tri_inverse %l : tensor<16x16xf32>
  tile.store %t, %m[%c0, %c0] along [0, 1] : tensor<16x16xf32> -> memref<16x16xf32>
}

// CHECK-LABEL: tile.kernel @unmarked
//       CHECK:   arith.negf %{{.+}} : tensor<16x32xf32>
tile.kernel @unmarked(%m: memref<16x32xf32>) {
  %c0 = arith.constant 0 : index
  %x = tile.load %m[%c0, %c0] along [0, 1] : memref<16x32xf32> -> tensor<16x32xf32>
  %y = arith.negf %x : tensor<16x32xf32>
  tile.store %y, %m[%c0, %c0] along [0, 1] : tensor<16x32xf32> -> memref<16x32xf32>
}
