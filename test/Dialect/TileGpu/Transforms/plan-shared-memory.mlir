// RUN: gdn-opt %s --tilegpu-plan-shared-memory=limit=4096 --split-input-file --verify-diagnostics | FileCheck %s

!tile = tensor<256xf32>
!buffer = !tilegpu.shared<!tile>

// CHECK-LABEL: tile.kernel @one_after_the_other
//  CHECK-SAME:   tilegpu.shared_bytes = 1024
// CHECK-COUNT-2: tilegpu.alloc at 0
tile.kernel @one_after_the_other() {
  %a = tilegpu.alloc : !buffer
  %b = tilegpu.alloc : !buffer
  %x = tilegpu.read %a : !buffer -> !tile
  tilegpu.write %x, %b : !tile -> !buffer
}

// The next iteration reads the outer buffer again.
// CHECK-LABEL: tile.kernel @through_a_loop
//  CHECK-SAME:   tilegpu.shared_bytes = 2048
//       CHECK:   tilegpu.alloc at 0
//       CHECK:   tilegpu.alloc at 1024
tile.kernel @through_a_loop(%n: index) {
  %a = tilegpu.alloc : !buffer
  scf.for %i = %n to %n step %n {
    %x = tilegpu.read %a : !buffer -> !tile
    %b = tilegpu.alloc : !buffer
    tilegpu.write %x, %b : !tile -> !buffer
  }
}

// -----

!ring = !tilegpu.shared<tensor<512xf32>, slots = 3>
// expected-error @below {{kernel 'too_much' needs 6144 bytes of shared memory, but the target gives a block 4096}}
tile.kernel @too_much(%n: index) {
  %ring = tilegpu.alloc : !ring
  %slot = tilegpu.slot %ring[%n] : !ring -> !tilegpu.shared<tensor<512xf32>>
}
