// RUN: gdn-opt %s --tile-expand-spans | FileCheck %s --implicit-check-not=tile.span \
// RUN:   --implicit-check-not=tile.find_piece --implicit-check-not=tile.pool_slot

// CHECK-LABEL: tile.kernel @span
//  CHECK-SAME:   (%[[EDGES:[^:]+]]: memref<?xi64>, %[[N:[^:]+]]: index)
//       CHECK:   %[[NEXT:.+]] = arith.addi %[[N]], %c1
//       CHECK:   memref.load %[[EDGES]][%[[N]]]
//  CHECK-NEXT:   %[[START:.+]] = arith.index_cast
//  CHECK-NEXT:   memref.load %[[EDGES]][%[[NEXT]]]
//  CHECK-NEXT:   %[[END:.+]] = arith.index_cast
//  CHECK-NEXT:   %[[LENGTH:.+]] = arith.subi %[[END]], %[[START]]
//  CHECK-NEXT:   arith.muli %[[START]], %[[LENGTH]]
tile.kernel @span(%edges: memref<?xi64>, %n: index) {
  %start, %length = tile.span %edges[%n] : memref<?xi64>
  %use = arith.muli %start, %length : index
}

// One load for each bit of the number of spans.
// CHECK-LABEL: tile.kernel @find
//  CHECK-SAME:   %[[SLOT:[^: ]+]]: index)
//       CHECK:   math.ctlz
//       CHECK:   %[[FOUND:.+]]:2 = scf.for
//       CHECK:     memref.load
//   CHECK-NOT:     memref.load
//       CHECK:   %[[PIECE:.+]] = arith.subi %[[SLOT]], %[[FOUND]]#1
//  CHECK-NEXT:   arith.muli %[[FOUND]]#0, %[[PIECE]]
tile.kernel @find(%edges: memref<?xi64>, %slot: index) {
  %span, %piece = tile.find_piece %edges[%slot] size 64 : memref<?xi64>
  %use = arith.muli %span, %piece : index
}

// CHECK-LABEL: tile.kernel @slot
//  CHECK-SAME:   (%[[SLOTS:[^:]+]]: memref<?xi32>, %[[N:[^:]+]]: index)
//  CHECK-NEXT:   memref.load %[[SLOTS]][%[[N]]]
//  CHECK-NEXT:   %[[ENTRY:.+]] = arith.index_cast
//       CHECK:   scf.for
//       CHECK:     tile.load %[[SLOTS]]
//       CHECK:   %[[SLOT:.+]] = arith.select %{{.+}}, %c-2, %[[ENTRY]]
//  CHECK-NEXT:   arith.muli %[[SLOT]], %[[N]]
tile.kernel @slot(%slots: memref<?xi32>, %n: index) {
  %slot = tile.pool_slot %slots[%n] : memref<?xi32>
  %use = arith.muli %slot, %n : index
}

// CHECK-LABEL: tile.kernel @distinct_slot
//  CHECK-NEXT:   memref.load
//  CHECK-NEXT:   %[[SLOT:.+]] = arith.index_cast
//  CHECK-NEXT:   arith.muli %[[SLOT]]
tile.kernel @distinct_slot(%slots: memref<?xi32>, %n: index) {
  %slot = tile.pool_slot %slots[%n] {tile.distinct} : memref<?xi32>
  %use = arith.muli %slot, %n : index
}
