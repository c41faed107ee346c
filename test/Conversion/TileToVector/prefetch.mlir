// RUN: gdn-opt %s --plan-scratch --convert-tile-to-vector=vector-bits=512 --canonicalize \
// RUN:   | FileCheck %s --implicit-check-not=prefetch

!m = memref<?x64xf32>
!t = tensor<64xf32>

// The store's one iteration requests four lines for the load and four for itself.
//   CHECK-LABEL: @gdn_kernel_0
//         CHECK:   scf.for %[[ROW:[^ ]+]] =
//    CHECK-NEXT:     arith.addi %[[ROW]], %c3
// CHECK-COUNT-8:       prefetch
//         CHECK:       llvm.store
tile.kernel @next_row(%x: !m, %o: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c3 = arith.constant 3 : index
  scf.for %row = %c0 to %n step %c3 {
    %t = tile.load %x[%row, %c0] along [1] : !m -> !t
    tile.store %t, %o[%row, %c0] along [1] : !t -> !m
  }
}

// A row that comes from memory cannot be foreseen.
// CHECK-LABEL: @gdn_kernel_1
tile.kernel @gather(%x: !m, %o: !m, %rows: memref<?xi64>, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  scf.for %i = %c0 to %n step %c1 {
    %number = memref.load %rows[%i] : memref<?xi64>
    %row = arith.index_cast %number : i64 to index
    %t = tile.load %x[%row, %c0] along [1] : !m -> !t
    tile.store %t, %o[%row, %c0] along [1] : !t -> !m
  }
}

// A small host takes only 16 of the load's 1024 lines.
//    CHECK-LABEL: @gdn_kernel_2
// CHECK-COUNT-20:   prefetch
tile.kernel @small_host(%x: !m, %o: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c256 = arith.constant 256 : index
  scf.for %row = %c0 to %n step %c256 {
    %t = tile.load %x[%row, %c0] along [0, 1] : !m -> tensor<256x64xf32>
    %sums = tile.reduce add %t axis 0 : tensor<256x64xf32>
    tile.store %sums, %o[%row, %c0] along [1] : !t -> !m
  }
}
