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

// A dot requests its share before every 16 steps of k, and not all at once.
//    CHECK-LABEL: @gdn_kernel_3
//          CHECK:   scf.for %{{.*}} = %c0 to %c64 step %c16 iter_args
// CHECK-COUNT-16:     prefetch
//          CHECK:     scf.for %{{.*}} = %c0 to %c16 step %c2 iter_args
tile.kernel @spread(%x: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %zero = arith.constant dense<0.0> : tensor<16x16xf32>
  %ones = arith.constant dense<1.0> : tensor<64x16xf32>
  %sum = scf.for %i = %c0 to %n step %c2 iter_args(%s = %zero) -> tensor<16x16xf32> {
    %row = arith.divsi %i, %c2 : index
    %t = tile.load %x[%row, %c0] along [0, 1] : !m -> tensor<16x64xf32>
    %next = tile.dot %t, %ones, %s : tensor<16x64xf32>, tensor<64x16xf32> -> tensor<16x16xf32>
    scf.yield %next : tensor<16x16xf32>
  }
  tile.store %sum, %x[%c0, %c0] along [0, 1] : tensor<16x16xf32> -> !m
}

// Three stores share 128 rows of the next program, so each requests a row in
// only a third of its steps.
//   CHECK-LABEL: @gdn_kernel_4
//         CHECK:   scf.if
// CHECK-COUNT-4:     prefetch
//         CHECK:   scf.if
// CHECK-COUNT-4:     prefetch
//         CHECK:   scf.if
// CHECK-COUNT-4:     prefetch
tile.kernel @three_hosts(%x: !m, %o: !m) {
  %c0 = arith.constant 0 : index
  %row = tile.program_id 0
  %t = tile.load %x[%row, %c0] along [0, 1] : !m -> tensor<128x64xf32>
  tile.store %t, %o[%c0, %c0] along [0, 1] : tensor<128x64xf32> -> !m
  tile.store %t, %o[%row, %c0] along [0, 1] : tensor<128x64xf32> -> !m
  tile.store %t, %x[%c0, %c0] along [0, 1] : tensor<128x64xf32> -> !m
}

// The first dot fetches what this iteration loads after it, and the second dot
// what the next iteration loads first.
//    CHECK-LABEL: @gdn_kernel_5
//          CHECK:   scf.for %[[ROW:[^ ]+]] = %c0 to %{{.+}} step %c48
//          CHECK:     arith.addi %[[ROW]], %c48
//      CHECK-NOT:     arith.addi %[[ROW]], %c48
// CHECK-COUNT-16:     prefetch
//          CHECK:     math.fma
//          CHECK:     llvm.load
// CHECK-COUNT-16:     prefetch
//          CHECK:     math.fma
!s = tensor<16x16xf32>
tile.kernel @just_in_time(%x: !m, %y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c48 = arith.constant 48 : index
  %zero = arith.constant dense<0.0> : !s
  %sum = scf.for %row = %c0 to %n step %c48 iter_args(%s = %zero) -> !s {
    %a = tile.load %x[%row, %c0] along [0, 1] : !m -> !s
    %first = tile.dot %a, %a, %s : !s, !s -> !s
    %b = tile.load %y[%row, %c0] along [0, 1] : !m -> !s
    %second = tile.dot %b, %b, %first : !s, !s -> !s
    scf.yield %second : !s
  }
  tile.store %sum, %x[%c0, %c0] along [0, 1] : !s -> !m
}
