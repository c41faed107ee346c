// RUN: gdn-opt %s --convert-tile-to-tilegpu --tilegpu-pipeline-loads | FileCheck %s

!memory = memref<?xf32>

// CHECK-LABEL: tile.kernel @three_stages
//       CHECK:   %[[RING:.+]] = tilegpu.alloc : !tilegpu.shared<tensor<128xf32>, slots = 3>
//       CHECK:   scf.if
//       CHECK:     tilegpu.copy_async
//       CHECK:   tilegpu.commit
//       CHECK:   scf.if
//       CHECK:     tilegpu.copy_async
//       CHECK:   tilegpu.commit
//  CHECK-NEXT:   scf.for %[[I:[^ ]+]] = %{{.+}} to %[[END:[^ ]+]] step
//  CHECK-NEXT:     tilegpu.wait pending 1
//       CHECK:     %[[AHEAD:.+]] = arith.addi %[[I]], %c256
//  CHECK-NEXT:     %[[EXISTS:.+]] = arith.cmpi slt, %[[AHEAD]], %[[END]]
//  CHECK-NEXT:     scf.if %[[EXISTS]]
//       CHECK:       %[[NEXT:.+]] = tilegpu.slot %[[RING]]
//       CHECK:       tilegpu.copy_async %{{.+}}[%[[AHEAD]]] {{.*}} into %[[NEXT]]
//       CHECK:     tilegpu.commit
//       CHECK:     %[[NOW:.+]] = tilegpu.slot %[[RING]]
//       CHECK:     tilegpu.read %[[NOW]]
tile.kernel @three_stages(%x: !memory, %o: !memory, %n: index) attributes {stages = 3 : i32} {
  %c0 = arith.constant 0 : index
  %c128 = arith.constant 128 : index
  scf.for %i = %c0 to %n step %c128 {
    %t = tile.load %x[%i] along [0] : !memory -> tensor<128xf32>
    tile.store %t, %o[%i] along [0] : tensor<128xf32> -> !memory
  }
}

// An earlier iteration may write what a later one reads.
// CHECK-LABEL: tile.kernel @in_place
//   CHECK-NOT:   slots
tile.kernel @in_place(%x: !memory, %n: index) {
  %c0 = arith.constant 0 : index
  %c128 = arith.constant 128 : index
  scf.for %i = %c0 to %n step %c128 {
    %t = tile.load %x[%c0] along [0] : !memory -> tensor<128xf32>
    tile.store %t, %x[%i] along [0] : tensor<128xf32> -> !memory
  }
}

// CHECK-LABEL: tile.kernel @carried_address
//   CHECK-NOT:   slots
tile.kernel @carried_address(%x: !memory, %o: !memory, %n: index) {
  %c0 = arith.constant 0 : index
  %c128 = arith.constant 128 : index
  %end = scf.for %i = %c0 to %n step %c128 iter_args(%from = %c0) -> index {
    %t = tile.load %x[%from] along [0] : !memory -> tensor<128xf32>
    tile.store %t, %o[%i] along [0] : tensor<128xf32> -> !memory
    %next = arith.addi %from, %i : index
    scf.yield %next : index
  }
}
