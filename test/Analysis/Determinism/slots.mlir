// RUN: gdn-opt %s --split-input-file --tile-verify-determinism --verify-diagnostics

// Rules 2 and 3 on a pool, where programs own the rows that their slots name.

!pool = memref<?x16xf32>
!slots = memref<?xi32>
!t = tensor<16xf32>

tile.kernel @update(%slots: !slots, %pool: !pool) {
  %c0 = arith.constant 0 : index
  %id = tile.program_id 0
  %slot = tile.pool_slot %slots[%id] : !slots
  %real = arith.cmpi sge, %slot, %c0 : index
  scf.if %real {
    %old = tile.load %pool[%slot, %c0] along [1] : !pool -> !t
    %new = arith.addf %old, %old : !t
    tile.store %new, %pool[%slot, %c0] along [1] : !t -> !pool
  }
}

func.func @host(%slots: !slots, %positions: !slots, %pool: !pool {tile.in_place}) {
  %c0 = arith.constant 0 : index
  %rows = memref.dim %pool, %c0 : !pool
  %count = memref.dim %slots, %c0 : !slots
  tile.require_slots %slots, %rows : !slots
  tile.require_nonnegative %positions : !slots
  tile.launch @update grid(%count) (%slots, %pool) : !slots, !pool
  return
}

tile.kernel @padding_is_not_valid(%slots: !slots, %pool: !pool) {
  %c0 = arith.constant 0 : index
  %c16 = arith.constant 16 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %slot = tile.pool_slot %slots[%id] : !slots
  %real = arith.cmpi sge, %slot, %c0 : index
  %valid = arith.select %real, %c16, %c0 : index
  tile.store %zeros, %pool[%slot, %c0] along [1] valid [%valid] : !t -> !pool
}

tile.kernel @padding_repeats(%slots: !slots, %pool: !pool) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %slot = tile.pool_slot %slots[%id] : !slots
  %row = arith.addi %slot, %c1 : index
  // expected-error @below {{grid axis 0 may store to one element of argument 1}}
  tile.store %zeros, %pool[%row, %c0] along [1] : !t -> !pool
}

tile.kernel @padding_goes_to_row_0(%slots: !slots, %pool: !pool) {
  %c0 = arith.constant 0 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %slot = tile.pool_slot %slots[%id] : !slots
  %row = arith.maxsi %slot, %c0 : index
  // expected-error @below {{grid axis 0 may store to one element of argument 1}}
  tile.store %zeros, %pool[%row, %c0] along [1] : !t -> !pool
}

tile.kernel @two_programs_a_slot(%slots: !slots, %pool: !pool) {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %sequence = arith.divui %id, %c2 : index
  %slot = tile.pool_slot %slots[%sequence] : !slots
  %real = arith.cmpi sge, %slot, %c0 : index
  scf.if %real {
    // expected-error @below {{grid axis 0 may store to one element of argument 1}}
    tile.store %zeros, %pool[%slot, %c0] along [1] : !t -> !pool
  }
}

tile.kernel @runs_into_the_next_row(%slots: !slots, %pool: !pool) {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %zeros = arith.constant dense<0.0> : tensor<16x16xf32>
  %id = tile.program_id 0
  %slot = tile.pool_slot %slots[%id] : !slots
  %real = arith.cmpi sge, %slot, %c0 : index
  scf.if %real {
    // expected-error @below {{grid axis 0 may store to one element of argument 1}}
    tile.store %zeros, %pool[%slot, %c0] along [0, 1] valid [%c2, %c2] : tensor<16x16xf32> -> !pool
  }
}

// The premise holds within one list, not between two.
tile.kernel @reads_by_other_slots(%sources: !slots, %targets: !slots, %pool: !pool) {
  %c0 = arith.constant 0 : index
  %id = tile.program_id 0
  %source = tile.pool_slot %sources[%id] : !slots
  %target = tile.pool_slot %targets[%id] : !slots
  %least = arith.minsi %source, %target : index
  %real = arith.cmpi sge, %least, %c0 : index
  scf.if %real {
    // expected-error @below {{rule 3: a program may read an element of argument 2}}
    %row = tile.load %pool[%source, %c0] along [1] : !pool -> !t
    // expected-note @below {{the store}}
    tile.store %row, %pool[%target, %c0] along [1] : !t -> !pool
  }
}

// Nor does it hold for slots that the kernel changes.
tile.kernel @writes_its_slots(%slots: !slots, %pool: !pool) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zeros = arith.constant dense<0.0> : !t
  %firsts = arith.constant dense<0> : tensor<16xi32>
  %id = tile.program_id 0
  // expected-note @below {{the store}}
  tile.store %firsts, %slots[%id] along [0] valid [%c1] : tensor<16xi32> -> !slots
  // expected-error @below {{rule 3: a program may read an element of argument 0}}
  %slot = tile.pool_slot %slots[%id] : !slots
  %real = arith.cmpi sge, %slot, %c0 : index
  scf.if %real {
    // expected-error @below {{grid axis 0 may store to one element of argument 1}}
    tile.store %zeros, %pool[%slot, %c0] along [1] : !t -> !pool
  }
}

// -----

// Rule 4: where a sequence's state happens to lie may not bound a sum.
tile.kernel @sum_up_to_the_slot(%slots: memref<?xi32>, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %id = tile.program_id 0
  // expected-note @below {{the bounds depend on this}}
  %slot = tile.pool_slot %slots[%id] : memref<?xi32>
  // expected-error @below {{its bounds depend on a slot of a pool}}
  %total = scf.for %i = %c0 to %slot step %c1 iter_args(%sum = %x) -> f32 {
    // expected-note @below {{the sum}}
    %next = arith.addf %sum, %x : f32
    scf.yield %next : f32
  }
}
