// RUN: gdn-opt %s --widen-tiles --cse | FileCheck %s

!m = memref<16x16xbf16>
!t = tensor<16x16xbf16>
!w = tensor<16x16xf32>

// One extension serves both operands, before the transpose and outside the loop.
// CHECK-LABEL: @gram
//       CHECK:   %[[K:.+]] = tile.load
//  CHECK-NEXT:   %[[WIDE:.+]] = arith.extf %[[K]]
//  CHECK-NEXT:   %[[T:.+]] = tile.transpose %[[WIDE]] : tensor<16x16xf32>
//  CHECK-NEXT:   scf.for
//  CHECK-NEXT:     tile.dot %[[WIDE]], %[[T]]
tile.kernel @gram(%x: !m, %o: memref<16x16xf32>, %n: index) {
  %zero = arith.constant dense<0.0> : !w
  %k = tile.load %x[%n, %n] along [0, 1] : !m -> !t
  %kt = tile.transpose %k : !t
  scf.for %i = %n to %n step %n {
    %d = tile.dot %k, %kt, %zero : !t, !t -> !w
    tile.store %d, %o[%i, %i] along [0, 1] : !w -> memref<16x16xf32>
  }
}

// CHECK-LABEL: @transposes_cancel
//  CHECK-NEXT:   tile.load
//  CHECK-NEXT:   arith.extf
//  CHECK-NEXT:   arith.negf
//  CHECK-NEXT:   arith.truncf
//  CHECK-NEXT:   tile.store
tile.kernel @transposes_cancel(%m: !m, %i: index) {
  %x = tile.load %m[%i, %i] along [0, 1] : !m -> !t
  %xt = tile.transpose %x : !t
  %wide_t = arith.extf %xt : !t to !w
  %wide = tile.transpose %wide_t : !w
  %y = arith.negf %wide : !w
  %yt = tile.transpose %y : !w
  %narrow_t = arith.truncf %yt : !w to !t
  %narrow = tile.transpose %narrow_t : !t
  tile.store %narrow, %m[%i, %i] along [0, 1] : !t -> !m
}
