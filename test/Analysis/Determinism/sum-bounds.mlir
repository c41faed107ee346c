// RUN: gdn-opt %s --split-input-file --tile-verify-determinism --verify-diagnostics

// Rule 4: no float sum takes its bounds from the batch.

!m = memref<?x?xf32>
!t = tensor<16xf32>

tile.kernel @over_all_rows(%x: !m) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zeros = arith.constant dense<0.0> : !t
  // expected-note @below {{the bounds depend on this}}
  %rows = memref.dim %x, %c0 : !m
  // expected-error @below {{determinism rule 4: a loop in @over_all_rows carries a float sum, but its bounds depend on a dynamic size; bound it by constants}}
  %total = scf.for %i = %c0 to %rows step %c1 iter_args(%sum = %zeros) -> !t {
    %t = tile.load %x[%i, %c0] along [1] : !m -> !t
    // expected-note @below {{the sum}}
    %next = arith.addf %sum, %t : !t
    scf.yield %next : !t
  }
}

// A maximum, a count and a delayed value are the same in any order.
tile.kernel @no_sum(%x: !m, %o: !m) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zeros = arith.constant dense<0.0> : !t
  %rows = memref.dim %x, %c0 : !m
  %r:3 = scf.for %i = %c0 to %rows step %c1 iter_args(%max = %zeros, %count = %c0, %last = %zeros) -> (!t, index, !t) {
    %t = tile.load %x[%i, %c0] along [1] : !m -> !t
    %square = arith.mulf %t, %t : !t
    %larger = arith.maximumf %max, %square : !t
    %more = arith.addi %count, %c1 : index
    %pair = arith.addf %last, %square : !t
    tile.store %pair, %o[%i, %c0] along [1] : !t -> !m
    scf.yield %larger, %more, %square : !t, index, !t
  }
}

// The batch may reach addresses and valid extents.
tile.kernel @fixed_bounds(%x: !m) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  %c64 = arith.constant 64 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %columns = memref.dim %x, %c1 : !m
  %total = scf.for %i = %c0 to %c64 step %c16 iter_args(%sum = %zeros) -> !t {
    %left = arith.subi %columns, %i : index
    %t = tile.load %x[%id, %i] along [1] valid [%left] : !m -> !t
    %next = arith.addf %sum, %t : !t
    scf.yield %next : !t
  }
}

// -----

!v = memref<?xf32>

tile.kernel @sum(%n: index, %x: f32) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  // expected-error @below {{its bounds depend on a dynamic size}}
  %total = scf.for %i = %c0 to %c64 step %n iter_args(%sum = %x) -> f32 {
    // expected-note @below {{the sum}}
    %next = math.fma %x, %x, %sum : f32
    scf.yield %next : f32
  }
}

func.func @host(%a: !v, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c4 = arith.constant 4 : index
  %c8 = arith.constant 8 : index
  %fixed = arith.muli %c2, %c4 : index
  tile.launch @sum grid(%c1) (%fixed, %x) : index, f32
  // expected-note @below {{the bounds depend on this}}
  %rows = memref.dim %a, %c0 : !v
  %share = arith.ceildivsi %rows, %c8 : index
  tile.launch @sum grid(%c1) (%share, %x) : index, f32
  return
}

// -----

tile.kernel @marked(%n: index {tile.own_length}, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %total = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %x) -> f32 {
    %next = arith.addf %sum, %x : f32
    scf.yield %next : f32
  }
}

tile.kernel @unmarked(%n: index, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  // expected-error @below {{its bounds depend on an argument that is not marked 'tile.own_length'}}
  %total = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %x) -> f32 {
    // expected-note @below {{the sum}}
    %next = arith.addf %sum, %x : f32
    scf.yield %next : f32
  }
}

// expected-note @below {{the bounds depend on this}}
func.func @host(%n: index, %x: f32) {
  %c1 = arith.constant 1 : index
  tile.launch @marked grid(%c1) (%n, %x) : index, f32
  tile.launch @unmarked grid(%c1) (%n, %x) : index, f32
  return
}

// -----

!m = memref<?x?xf32>

// An axis over the document's own chunks gives a place in the document.
tile.kernel @up_to_own_chunk(%length: index {tile.own_length}, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %id = tile.program_id 0
  %total = scf.for %i = %c0 to %id step %c1 iter_args(%sum = %x) -> f32 {
    %next = arith.addf %sum, %x : f32
    scf.yield %next : f32
  }
}

tile.kernel @up_to_place_in_batch(%length: index {tile.own_length}, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %id1 = tile.program_id 1
  // expected-error @below {{its bounds depend on a dynamic size}}
  %total = scf.for %i = %c0 to %id1 step %c1 iter_args(%sum = %x) -> f32 {
    // expected-note @below {{the sum}}
    %next = arith.addf %sum, %x : f32
    scf.yield %next : f32
  }
}

func.func @host(%a: !m, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  // expected-note @below {{the bounds depend on this}}
  %batch = memref.dim %a, %c0 : !m
  %length = memref.dim %a, %c1 : !m
  %chunks = arith.ceildivsi %length, %c16 : index
  tile.launch @up_to_own_chunk grid(%chunks, %batch) (%length, %x) : index, f32
  tile.launch @up_to_place_in_batch grid(%chunks, %batch) (%length, %x) : index, f32
  return
}

// -----

!edges = memref<?xi64>

tile.kernel @own_length(%edges: !edges, %x: f32) {
  %c1 = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  %id = tile.program_id 0
  %span, %piece = tile.find_piece %edges[%id] size 16 : !edges
  %start, %length = tile.span %edges[%span] : !edges
  %position = arith.muli %piece, %c16 : index
  %total = scf.for %i = %position to %length step %c1 iter_args(%sum = %x) -> f32 {
    %next = arith.addf %sum, %x : f32
    scf.yield %next : f32
  }
}

tile.kernel @own_rows(%edges: !edges, %x: f32) {
  %c1 = arith.constant 1 : index
  %id = tile.program_id 0
  %start, %length = tile.span %edges[%id] : !edges
  %end = arith.addi %start, %length : index
  %total = scf.for %i = %start to %end step %c1 iter_args(%sum = %x) -> f32 {
    %next = arith.addf %sum, %x : f32
    scf.yield %next : f32
  }
}

// Chunks aligned to the batch would cut a document by its offset.
tile.kernel @aligned_to_the_batch(%edges: !edges, %x: f32) {
  %c1 = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  %id = tile.program_id 0
  // expected-note @below {{the bounds depend on this}}
  %start, %length = tile.span %edges[%id] : !edges
  %skew = arith.remui %start, %c16 : index
  // expected-error @below {{its bounds depend on the start of a span}}
  %total = scf.for %i = %skew to %length step %c1 iter_args(%sum = %x) -> f32 {
    // expected-note @below {{the sum}}
    %next = arith.addf %sum, %x : f32
    scf.yield %next : f32
  }
}

tile.kernel @span_number(%edges: !edges, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %id = tile.program_id 0
  // expected-note @below {{the bounds depend on this}}
  %span, %piece = tile.find_piece %edges[%id] size 16 : !edges
  // expected-error @below {{its bounds depend on the number of a span}}
  %total = scf.for %i = %c0 to %span step %c1 iter_args(%sum = %x) -> f32 {
    // expected-note @below {{the sum}}
    %next = arith.addf %sum, %x : f32
    scf.yield %next : f32
  }
}

tile.kernel @loaded_edge(%edges: !edges, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  // expected-note @below {{the bounds depend on this}}
  %edge = memref.load %edges[%c1] : !edges
  %end = arith.index_cast %edge : i64 to index
  // expected-error @below {{its bounds depend on a value in memory}}
  %total = scf.for %i = %c0 to %end step %c1 iter_args(%sum = %x) -> f32 {
    // expected-note @below {{the sum}}
    %next = arith.addf %sum, %x : f32
    scf.yield %next : f32
  }
}

// -----

!edges = memref<?xi64>

// Even on a static grid, the id that picks a span is a place in the batch.
tile.kernel @slot(%edges: !edges, %x: f32) {
  %c1 = arith.constant 1 : index
  // expected-note @below {{the bounds depend on this}}
  %slot = tile.program_id 0
  %start, %length = tile.span %edges[%slot] : !edges
  // expected-error @below {{its bounds depend on a program's place in the batch}}
  %total = scf.for %i = %slot to %length step %c1 iter_args(%sum = %x) -> f32 {
    // expected-note @below {{the sum}}
    %next = arith.addf %sum, %x : f32
    scf.yield %next : f32
  }
}

func.func @host(%edges: !edges, %x: f32) {
  %c8 = arith.constant 8 : index
  tile.launch @slot grid(%c8) (%edges, %x) : !edges, f32
  return
}

// -----

!v = memref<?xf32>

tile.kernel @through_a_branch(%a: !v, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  %c32 = arith.constant 32 : index
  %c64 = arith.constant 64 : index
  // expected-note @below {{the bounds depend on this}}
  %rows = memref.dim %a, %c0 : !v
  %few = arith.cmpi slt, %rows, %c64 : index
  %end = scf.if %few -> index {
    scf.yield %c16 : index
  } else {
    scf.yield %c32 : index
  }
  // expected-error @below {{its bounds depend on a dynamic size}}
  %total = scf.for %i = %c0 to %end step %c1 iter_args(%sum = %x) -> f32 {
    // expected-note @below {{the sum}}
    %next = arith.addf %sum, %x : f32
    scf.yield %next : f32
  }
}

tile.kernel @through_a_count(%a: !v, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  // expected-note @below {{the bounds depend on this}}
  %rows = memref.dim %a, %c0 : !v
  %end = scf.for %row = %c0 to %rows step %c1 iter_args(%count = %c0) -> index {
    %more = arith.addi %count, %c1 : index
    scf.yield %more : index
  }
  // expected-error @below {{its bounds depend on a dynamic size}}
  %total = scf.for %i = %c0 to %end step %c1 iter_args(%sum = %x) -> f32 {
    // expected-note @below {{the sum}}
    %next = arith.addf %sum, %x : f32
    scf.yield %next : f32
  }
}

// -----

!v = memref<?xf32>

tile.kernel @sum_in_an_inner_loop(%a: !v, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  // expected-note @below {{the bounds depend on this}}
  %rows = memref.dim %a, %c0 : !v
  // expected-error @below {{carries a float sum}}
  %nested = scf.for %i = %c0 to %rows step %c1 iter_args(%outer = %x) -> f32 {
    %part = scf.for %j = %c0 to %c4 step %c1 iter_args(%inner = %outer) -> f32 {
      // expected-note @below {{the sum}}
      %next = arith.addf %inner, %x : f32
      scf.yield %next : f32
    }
    scf.yield %part : f32
  }
}

tile.kernel @sum_passed_between_arguments(%a: !v, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  // expected-note @below {{the bounds depend on this}}
  %rows = memref.dim %a, %c0 : !v
  // expected-error @below {{carries a float sum}}
  %swapped:2 = scf.for %i = %c0 to %rows step %c1 iter_args(%p = %x, %q = %x) -> (f32, f32) {
    // expected-note @below {{the sum}}
    %next = arith.subf %p, %x : f32
    scf.yield %q, %next : f32, f32
  }
}

tile.kernel @sum_carried_as_an_integer(%a: !v, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  // expected-note @below {{the bounds depend on this}}
  %rows = memref.dim %a, %c0 : !v
  %zero = arith.constant 0 : i32
  // expected-error @below {{carries a float sum}}
  %punned = scf.for %i = %c0 to %rows step %c1 iter_args(%word = %zero) -> i32 {
    %sum = arith.bitcast %word : i32 to f32
    // expected-note @below {{the sum}}
    %next = arith.addf %sum, %x : f32
    %again = arith.bitcast %next : f32 to i32
    scf.yield %again : i32
  }
}

// -----

!m = memref<?x?xf32>
!t = tensor<16xf32>

tile.kernel @sum_in_memory(%x: !m, %o: !m) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  // expected-note @below {{the bounds depend on this}}
  %rows = memref.dim %x, %c0 : !m
  // expected-error @below {{carries a float sum}}
  scf.for %i = %c0 to %rows step %c1 {
    %t = tile.load %x[%i, %c0] along [1] : !m -> !t
    %sum = tile.load %o[%c0, %c0] along [1] : !m -> !t
    // expected-note @below {{the sum}}
    %next = arith.addf %sum, %t : !t
    tile.store %next, %o[%c0, %c0] along [1] : !t -> !m
  }
}

tile.kernel @each_row_in_place(%x: !m, %o: !m) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %rows = memref.dim %x, %c0 : !m
  scf.for %i = %c0 to %rows step %c1 {
    %t = tile.load %x[%i, %c0] along [1] : !m -> !t
    %old = tile.load %o[%i, %c0] along [1] : !m -> !t
    %next = arith.addf %old, %t : !t
    tile.store %next, %o[%i, %c0] along [1] : !t -> !m
  }
}

// -----

// The mark on a memref stands for all that is loaded from it, and no more.
tile.kernel @marked_memory(%own: memref<?xi64> {tile.own_length}, %other: memref<?xi64>, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %id = tile.program_id 0
  %marked = memref.load %own[%id] : memref<?xi64>
  %length = arith.index_cast %marked : i64 to index
  %accepted = scf.for %i = %c0 to %length step %c1 iter_args(%sum = %x) -> f32 {
    %next = arith.addf %sum, %x : f32
    scf.yield %next : f32
  }
  // expected-note @below {{the bounds depend on this}}
  %unmarked = memref.load %other[%id] : memref<?xi64>
  %count = arith.index_cast %unmarked : i64 to index
  // expected-error @below {{its bounds depend on a value in memory}}
  %refused = scf.for %i = %c0 to %count step %c1 iter_args(%sum = %x) -> f32 {
    // expected-note @below {{the sum}}
    %next = arith.addf %sum, %x : f32
    scf.yield %next : f32
  }
}
