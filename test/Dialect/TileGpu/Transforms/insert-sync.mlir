// RUN: gdn-opt %s --tilegpu-plan-shared-memory --tilegpu-insert-sync \
// RUN:   | FileCheck %s --implicit-check-not=tilegpu.barrier --implicit-check-not=tilegpu.wait
// RUN: not gdn-opt %s --tilegpu-insert-sync 2>&1 | FileCheck %s --check-prefix=UNPLANNED

// UNPLANNED: error: run tilegpu-plan-shared-memory first

#lanes = #tilegpu.layout<registers = [], lanes = [1, 2, 4, 8, 16], warps = []>
!tile = tensor<32xf32>
!buffer = !tilegpu.shared<!tile>
!memory = memref<?xf32>

// CHECK-LABEL: tile.kernel @one_for_two_buffers
// CHECK-COUNT-2: tilegpu.write
//  CHECK-NEXT:   tilegpu.barrier
tile.kernel @one_for_two_buffers() {
  %x = arith.constant dense<0.0> : !tile
  %a = tilegpu.alloc : !buffer
  %b = tilegpu.alloc : !buffer
  tilegpu.write %x, %a : !tile -> !buffer
  tilegpu.write %x, %b : !tile -> !buffer
  %0 = tilegpu.read %a : !buffer -> !tile
  %1 = tilegpu.read %b : !buffer -> !tile
}

// The two buffers share their bytes.
// CHECK-LABEL: tile.kernel @reuse
//       CHECK:   tilegpu.read
//  CHECK-NEXT:   tilegpu.barrier
tile.kernel @reuse() {
  %a = tilegpu.alloc : !buffer
  %b = tilegpu.alloc : !buffer
  %x = tilegpu.read %a : !buffer -> !tile
  tilegpu.write %x, %b : !tile -> !buffer
}

// CHECK-LABEL: tile.kernel @back_edge
//       CHECK:   scf.for
//  CHECK-NEXT:     tilegpu.barrier
//  CHECK-NEXT:     tilegpu.write
//  CHECK-NEXT:     tilegpu.barrier
tile.kernel @back_edge(%n: index) {
  %x = arith.constant dense<0.0> : !tile
  %a = tilegpu.alloc : !buffer
  scf.for %i = %n to %n step %n {
    tilegpu.write %x, %a : !tile -> !buffer
    %0 = tilegpu.read %a : !buffer -> !tile
  }
}

// The branch may not be taken.
// CHECK-LABEL: tile.kernel @branch
//       CHECK:   scf.if
//  CHECK-NEXT:     tilegpu.barrier
//       CHECK:   }
//  CHECK-NEXT:   tilegpu.barrier
tile.kernel @branch() {
  %true = arith.constant true
  %x = arith.constant dense<0.0> : !tile
  %a = tilegpu.alloc : !buffer
  tilegpu.write %x, %a : !tile -> !buffer
  scf.if %true {
    %0 = tilegpu.read %a : !buffer -> !tile
  }
  %1 = tilegpu.read %a : !buffer -> !tile
}

// CHECK-LABEL: tile.kernel @copies
// CHECK-COUNT-2: tilegpu.copy_async
//  CHECK-NEXT:   tilegpu.commit
//  CHECK-NEXT:   tilegpu.wait pending 0
//  CHECK-NEXT:   tilegpu.barrier
tile.kernel @copies(%m: !memory, %n: index) {
  %a = tilegpu.alloc : !buffer
  %b = tilegpu.alloc : !buffer
  tilegpu.copy_async %m[%n] along [0] into %a {layout = #lanes} : !memory -> !buffer
  tilegpu.copy_async %m[%n] along [0] into %b {layout = #lanes} : !memory -> !buffer
  %0 = tilegpu.read %a : !buffer -> !tile
  %1 = tilegpu.read %b : !buffer -> !tile
}

// CHECK-LABEL: tile.kernel @store_over_a_copy
//       CHECK:   tilegpu.wait pending 0
//  CHECK-NEXT:   tilegpu.barrier
//  CHECK-NEXT:   tile.store
tile.kernel @store_over_a_copy(%m: !memory, %n: index) {
  %x = arith.constant dense<0.0> : !tile
  %a = tilegpu.alloc : !buffer
  tilegpu.copy_async %m[%n] along [0] into %a {layout = #lanes} : !memory -> !buffer
  tile.store %x, %m[%n] along [0] : !tile -> !memory
  %0 = tilegpu.read %a : !buffer -> !tile
}

// Memory that is only written needs none.
// CHECK-LABEL: tile.kernel @global
// CHECK-COUNT-3: tile.store
//  CHECK-NEXT:   tilegpu.barrier
//  CHECK-NEXT:   tile.load
tile.kernel @global(%m: !memory, %o: !memory, %n: index) {
  %x = arith.constant dense<0.0> : !tile
  tile.store %x, %o[%n] along [0] : !tile -> !memory
  tile.store %x, %o[%n] along [0] : !tile -> !memory
  tile.store %x, %m[%n] along [0] : !tile -> !memory
  %0 = tile.load %m[%n] along [0] : !memory -> !tile
}

// An atomic add reads what a store wrote, but not another add.
// CHECK-LABEL: tile.kernel @atomics
// CHECK-COUNT-2: tile.atomic_add
//  CHECK-NEXT:   tile.store
//  CHECK-NEXT:   tilegpu.barrier
//  CHECK-NEXT:   tile.atomic_add
//   CHECK-NOT:   tilegpu.barrier
tile.kernel @atomics(%m: !memory, %o: !memory, %n: index) {
  %x = arith.constant dense<0.0> : !tile
  tile.atomic_add %x, %o[%n] along [0] : !tile -> !memory
  tile.atomic_add %x, %o[%n] along [0] : !tile -> !memory
  tile.store %x, %m[%n] along [0] : !tile -> !memory
  tile.atomic_add %x, %m[%n] along [0] : !tile -> !memory
}

// CHECK-LABEL: tile.kernel @last_wait
//  CHECK-NEXT:   tilegpu.wait
//  CHECK-NEXT: }
tile.kernel @last_wait() {
  tilegpu.wait pending 0
}
