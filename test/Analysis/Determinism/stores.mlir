// RUN: gdn-opt %s --split-input-file --tile-verify-determinism --verify-diagnostics

// Rule 2: different programs store to different places. A kernel that nothing
// launches is checked for any grid along the axes whose id it reads.

!v = memref<?xf32>
!t = tensor<16xf32>

tile.kernel @blocks(%o: !v) {
  %c16 = arith.constant 16 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %row = arith.muli %id, %c16 : index
  tile.store %zeros, %o[%row] along [0] : !t -> !v
}

tile.kernel @blocks_too_close(%o: !v) {
  %c15 = arith.constant 15 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %row = arith.muli %id, %c15 : index
  // expected-error @below {{determinism rule 2: programs that differ along grid axis 0 may store to one element of argument 0 of @blocks_too_close; give each its own offsets}}
  tile.store %zeros, %o[%row] along [0] : !t -> !v
}

tile.kernel @blocks_cut_short(%o: !v) {
  %c15 = arith.constant 15 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %row = arith.muli %id, %c15 : index
  tile.store %zeros, %o[%row] along [0] valid [%c15] : !t -> !v
}

tile.kernel @blocks_backwards(%o: !v, %end: index) {
  %c4 = arith.constant 4 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %distance = arith.shli %id, %c4 : index
  %row = arith.subi %end, %distance : index
  tile.store %zeros, %o[%row] along [0] : !t -> !v
}

// -----

!m = memref<?x?xf32>
!t = tensor<16xf32>

// Value heads that share a key head must not each write its gradient.
tile.kernel @shared_head(%dk: !m) {
  %c2 = arith.constant 2 : index
  %c16 = arith.constant 16 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %id1 = tile.program_id 1
  %key_head = arith.divui %id1, %c2 : index
  %row = arith.muli %id, %c16 : index
  // expected-error @below {{grid axis 1 may store to one element of argument 0 ('dk') of @shared_head}}
  tile.store %zeros, %dk[%key_head, %row] along [1] : !t -> !m
}

func.func @host(%rows: index) -> (!m {tile.name = "dk"}) {
  %c2 = arith.constant 2 : index
  %c4 = arith.constant 4 : index
  %dk = tile.workspace(%c2, %rows) : !m
  tile.launch @shared_head grid(%rows, %c4) (%dk) : !m
  return %dk : !m
}

// -----

!v = memref<?xf32>
!t = tensor<16xf32>

// Only an axis of one program may be left out of the offsets.
tile.kernel @ignores_axis(%o: !v) {
  %c16 = arith.constant 16 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %row = arith.muli %id, %c16 : index
  // expected-error @below {{grid axis 2 may store to one element of argument 0 ('arg0')}}
  tile.store %zeros, %o[%row] along [0] : !t -> !v
}

func.func @host(%o: !v, %n: index) {
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  tile.launch @ignores_axis grid(%n, %c1, %c1) (%o) : !v
  tile.launch @ignores_axis grid(%n, %c1, %c2) (%o) : !v
  return
}

// -----

!m = memref<?x?xf32>
!t = tensor<16xf32>

// Two axes share a dimension if the grid keeps the inner one small enough.
tile.kernel @flat(%o: !m) {
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %id1 = tile.program_id 1
  %first = arith.muli %id1, %c4 : index
  %row = arith.addi %first, %id : index
  tile.store %zeros, %o[%row, %c0] along [1] : !t -> !m
}

tile.kernel @flat_too_wide(%o: !m) {
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %id1 = tile.program_id 1
  %first = arith.muli %id1, %c4 : index
  %row = arith.addi %first, %id : index
  // expected-error @below {{grid axis 0 may store}}
  tile.store %zeros, %o[%row, %c0] along [1] : !t -> !m
}

func.func @host(%o: !m, %n: index) {
  %c4 = arith.constant 4 : index
  %c5 = arith.constant 5 : index
  tile.launch @flat grid(%c4, %n) (%o) : !m
  tile.launch @flat_too_wide grid(%c5, %n) (%o) : !m
  return
}

// -----

!m = memref<?x?xf32>
!t = tensor<16xf32>

tile.kernel @split_id(%o: !m, %n: index) {
  %c1 = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %blocks = arith.maxsi %n, %c1 : index
  %row = arith.divsi %id, %blocks : index
  %block = arith.remsi %id, %blocks : index
  %column = arith.muli %block, %c16 : index
  tile.store %zeros, %o[%row, %column] along [1] : !t -> !m
}

tile.kernel @split_by_bits(%o: !m) {
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c16 = arith.constant 16 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %row = arith.shrui %id, %c2 : index
  %block = arith.andi %id, %c3 : index
  %column = arith.muli %block, %c16 : index
  tile.store %zeros, %o[%row, %column] along [1] : !t -> !m
}

tile.kernel @split_loses_a_bit(%o: !m) {
  %c4 = arith.constant 4 : index
  %c8 = arith.constant 8 : index
  %c16 = arith.constant 16 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %row = arith.divui %id, %c8 : index
  %block = arith.remui %id, %c4 : index
  %column = arith.muli %block, %c16 : index
  // expected-error @below {{grid axis 0 may store}}
  tile.store %zeros, %o[%row, %column] along [1] : !t -> !m
}

// -----

!m = memref<?x?xf32>
!t = tensor<16xf32>

tile.kernel @group(%o: !m) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %first = arith.muli %id, %c4 : index
  scf.for %i = %c0 to %c4 step %c1 {
    %row = arith.addi %first, %i : index
    tile.store %zeros, %o[%row, %c0] along [1] : !t -> !m
  }
}

tile.kernel @group_one_too_many(%o: !m) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %c5 = arith.constant 5 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %first = arith.muli %id, %c4 : index
  scf.for %i = %c0 to %c5 step %c1 {
    %row = arith.addi %first, %i : index
    // expected-error @below {{grid axis 0 may store}}
    tile.store %zeros, %o[%row, %c0] along [1] : !t -> !m
  }
}

tile.kernel @group_of_any_size(%o: !m, %size: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %first = arith.muli %id, %size : index
  scf.for %i = %c0 to %size step %c1 {
    %row = arith.addi %first, %i : index
    tile.store %zeros, %o[%row, %c0] along [1] : !t -> !m
  }
}

tile.kernel @group_of_another_size(%o: !m, %size: index, %other: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %first = arith.muli %id, %size : index
  scf.for %i = %c0 to %other step %c1 {
    %row = arith.addi %first, %i : index
    // expected-error @below {{grid axis 0 may store}}
    tile.store %zeros, %o[%row, %c0] along [1] : !t -> !m
  }
}

// -----

!m = memref<?x?xf32>
!t = tensor<16xf32>

tile.kernel @unrolled(%o: !m) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c4 = arith.constant 4 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %first = arith.muli %id, %c4 : index
  scf.for %i = %c0 to %c4 step %c2 {
    %row = arith.addi %first, %i : index
    %next = arith.addi %row, %c1 : index
    tile.store %zeros, %o[%row, %c0] along [1] : !t -> !m
    tile.store %zeros, %o[%next, %c0] along [1] : !t -> !m
  }
}

// Each store alone has one owner, but they disagree on who it is.
tile.kernel @owners_disagree(%o: !m) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %next = arith.addi %id, %c1 : index
  // expected-note @below {{the other store}}
  tile.store %zeros, %o[%id, %c0] along [1] : !t -> !m
  // expected-error @below {{grid axis 0 may store}}
  tile.store %zeros, %o[%next, %c0] along [1] : !t -> !m
}

tile.kernel @owners_of_other_columns(%o: !m) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %next = arith.addi %id, %c1 : index
  tile.store %zeros, %o[%id, %c0] along [1] : !t -> !m
  tile.store %zeros, %o[%next, %c16] along [1] : !t -> !m
}

// -----

!m = memref<?x?xf32>
!t = tensor<16xf32>

tile.kernel @grid_stride(%o: !m, %rows: index, %programs: index) {
  %c0 = arith.constant 0 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  scf.for %row = %id to %rows step %programs {
    tile.store %zeros, %o[%row, %c0] along [1] : !t -> !m
  }
}

tile.kernel @grid_stride_too_short(%o: !m, %rows: index, %programs: index) {
  %c0 = arith.constant 0 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  scf.for %row = %id to %rows step %programs {
    // expected-error @below {{grid axis 0 may store}}
    tile.store %zeros, %o[%row, %c0] along [1] : !t -> !m
  }
}

func.func @host(%o: !m, %rows: index, %n: index) {
  %c1 = arith.constant 1 : index
  %more = arith.addi %n, %c1 : index
  tile.launch @grid_stride grid(%n) (%o, %rows, %n) : !m, index, index
  tile.launch @grid_stride_too_short grid(%more) (%o, %rows, %n) : !m, index, index
  return
}

// -----

!v = memref<?xf32>
!m = memref<?x?xf32>
!t = tensor<16xf32>

tile.kernel @first_only(%o: !v) {
  %c0 = arith.constant 0 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %first = arith.cmpi eq, %id, %c0 : index
  scf.if %first {
    tile.store %zeros, %o[%c0] along [0] : !t -> !v
  }
}

tile.kernel @all_but_first(%o: !v) {
  %c0 = arith.constant 0 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %first = arith.cmpi eq, %id, %c0 : index
  scf.if %first {
  } else {
    // expected-error @below {{grid axis 0 may store}}
    tile.store %zeros, %o[%c0] along [0] : !t -> !v
  }
}

tile.kernel @both_branches(%o: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c8 = arith.constant 8 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %early = arith.cmpi ult, %id, %n : index
  scf.if %early {
    tile.store %zeros, %o[%id, %c0] along [1] : !t -> !m
  } else {
    tile.store %zeros, %o[%id, %c0] along [1] valid [%c8] : !t -> !m
  }
}

tile.kernel @branches_disagree(%o: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %early = arith.cmpi ult, %id, %n : index
  %next = arith.addi %id, %c1 : index
  scf.if %early {
    // expected-note @below {{the other store}}
    tile.store %zeros, %o[%next, %c0] along [1] : !t -> !m
  } else {
    // expected-error @below {{grid axis 0 may store}}
    tile.store %zeros, %o[%id, %c0] along [1] : !t -> !m
  }
}

// All programs take the same branch, so the branches need not agree.
tile.kernel @uniform_branch(%o: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %small = arith.cmpi slt, %n, %c8 : index
  %next = arith.addi %id, %c1 : index
  scf.if %small {
    tile.store %zeros, %o[%next, %c0] along [1] : !t -> !m
  } else {
    tile.store %zeros, %o[%id, %c0] along [1] : !t -> !m
  }
}

// -----

!v = memref<?xf32>
!m = memref<?x?xf32>
!edges = memref<?xi64>
!t = tensor<16xf32>

tile.kernel @clamped(%o: !m, %last: index) {
  %c0 = arith.constant 0 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %row = arith.minsi %id, %last : index
  // expected-error @below {{grid axis 0 may store}}
  tile.store %zeros, %o[%row, %c0] along [1] : !t -> !m
}

tile.kernel @scatter(%slots: !edges, %o: !m) {
  %c0 = arith.constant 0 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %slot = memref.load %slots[%id] : !edges
  %row = arith.index_cast %slot : i64 to index
  // expected-error @below {{may store to one element of argument 1 of @scatter}}
  tile.store %zeros, %o[%row, %c0] along [1] : !t -> !m
}

tile.kernel @common_base(%base: !edges, %o: !m) {
  %c0 = arith.constant 0 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %loaded = memref.load %base[%c0] : !edges
  %first = arith.index_cast %loaded : i64 to index
  %row = arith.addi %first, %id : index
  tile.store %zeros, %o[%row, %c0] along [1] : !t -> !m
}

tile.kernel @narrowed(%o: !m) {
  %c0 = arith.constant 0 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %byte = arith.index_cast %id : index to i8
  %row = arith.index_cast %byte : i8 to index
  // expected-error @below {{grid axis 0 may store}}
  tile.store %zeros, %o[%row, %c0] along [1] : !t -> !m
}

// Programs 0 and 4 meet, because the product wraps round.
tile.kernel @wraps(%o: !m) {
  %c0 = arith.constant 0 : index
  %c62 = arith.constant 62 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %row = arith.shli %id, %c62 : index
  // expected-error @below {{grid axis 0 may store}}
  tile.store %zeros, %o[%row, %c0] along [1] : !t -> !m
}

// Without their sign, the distances of programs 0 to 3 are not small.
tile.kernel @unsigned_guard(%o: !v) {
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %c5 = arith.constant 5 : index
  %c8 = arith.constant 8 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %below = arith.cmpi slt, %id, %c5 : index
  %distance = arith.subi %id, %c4 : index
  %far = arith.cmpi ugt, %distance, %c8 : index
  scf.if %below {
    scf.if %far {
      // expected-error @below {{grid axis 0 may store}}
      tile.store %zeros, %o[%c0] along [0] : !t -> !v
    }
  }
}

// Signed division rounds towards zero, so -1 / 2 is 1 / 2.
tile.kernel @rounds_to_zero(%o: !m) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %even = arith.muli %id, %c2 : index
  %odd = arith.subi %even, %c1 : index
  %row = arith.divsi %odd, %c2 : index
  // expected-error @below {{grid axis 0 may store}}
  tile.store %zeros, %o[%row, %c0] along [1] : !t -> !m
}

// -----

!m = memref<?x?xf32>
!edges = memref<?xi64>
!t = tensor<16xf32>

// A single program may store anywhere.
tile.kernel @alone(%slots: !edges, %o: !m) {
  %c0 = arith.constant 0 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %slot = memref.load %slots[%c0] : !edges
  %row = arith.index_cast %slot : i64 to index
  tile.store %zeros, %o[%row, %id] along [1] : !t -> !m
}

func.func @host(%slots: !edges, %o: !m) {
  %c1 = arith.constant 1 : index
  tile.launch @alone grid(%c1) (%slots, %o) : !edges, !m
  return
}

// -----

!m = memref<?x?xf32>
!t = tensor<16xf32>

tile.kernel @twice(%o: !m) {
  %c0 = arith.constant 0 : index
  %c15 = arith.constant 15 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  // expected-note @below {{the other store}}
  tile.store %zeros, %o[%id, %c0] along [1] : !t -> !m
  // expected-error @below {{determinism rule 2: a program may store twice to one element of argument 0 of @twice, in either order}}
  tile.store %zeros, %o[%id, %c15] along [1] : !t -> !m
}

tile.kernel @twice_in_a_loop(%o: !m) {
  %c0 = arith.constant 0 : index
  %c8 = arith.constant 8 : index
  %c64 = arith.constant 64 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  scf.for %column = %c0 to %c64 step %c8 {
    // expected-error @below {{may store twice}}
    tile.store %zeros, %o[%id, %column] along [1] : !t -> !m
  }
}

tile.kernel @twice_in_the_outer_loop(%o: !m) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c16 = arith.constant 16 : index
  %c64 = arith.constant 64 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  scf.for %round = %c0 to %c2 step %c1 {
    scf.for %column = %c0 to %c64 step %c16 {
      // expected-error @below {{may store twice}}
      tile.store %zeros, %o[%id, %column] along [1] : !t -> !m
    }
  }
}

// The stores to a memref that is also loaded keep their order.
tile.kernel @twice_with_a_load(%o: !m) {
  %c0 = arith.constant 0 : index
  %c15 = arith.constant 15 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  tile.store %zeros, %o[%id, %c0] along [1] : !t -> !m
  %x = tile.load %o[%id, %c0] along [1] : !m -> !t
  tile.store %x, %o[%id, %c15] along [1] : !t -> !m
}
