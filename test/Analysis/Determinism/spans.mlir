// RUN: gdn-opt %s --split-input-file --tile-verify-determinism --verify-diagnostics

// Rule 2 on packed input, where programs own spans or pieces of spans.

!v = memref<?xf32>
!m = memref<?x?xf32>
!edges = memref<?xi64>
!t = tensor<16xf32>

tile.kernel @piece(%edges: !edges, %o: !v) {
  %c16 = arith.constant 16 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %span, %piece = tile.find_piece %edges[%id] size 16 : !edges
  %start, %length = tile.span %edges[%span] : !edges
  %position = arith.muli %piece, %c16 : index
  %left = arith.subi %length, %position : index
  %row = arith.addi %start, %position : index
  tile.store %zeros, %o[%row] along [0] valid [%left] : !t -> !v
}

tile.kernel @piece_runs_into_the_next_span(%edges: !edges, %o: !v) {
  %c16 = arith.constant 16 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %span, %piece = tile.find_piece %edges[%id] size 16 : !edges
  %start, %length = tile.span %edges[%span] : !edges
  %position = arith.muli %piece, %c16 : index
  %row = arith.addi %start, %position : index
  // expected-error @below {{grid axis 0 may store to one element of argument 1}}
  tile.store %zeros, %o[%row] along [0] valid [%length] : !t -> !v
}

tile.kernel @piece_ignored(%edges: !edges, %o: !m) {
  %c0 = arith.constant 0 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %span, %piece = tile.find_piece %edges[%id] size 16 : !edges
  // expected-error @below {{grid axis 0 may store}}
  tile.store %zeros, %o[%span, %c0] along [1] : !t -> !m
}

tile.kernel @first_piece_only(%edges: !edges, %o: !m) {
  %c0 = arith.constant 0 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %span, %piece = tile.find_piece %edges[%id] size 16 : !edges
  %first = arith.cmpi eq, %piece, %c0 : index
  scf.if %first {
    tile.store %zeros, %o[%span, %c0] along [1] : !t -> !m
  }
}

tile.kernel @two_programs_a_slot(%edges: !edges, %o: !m) {
  %c2 = arith.constant 2 : index
  %c16 = arith.constant 16 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %slot = arith.divui %id, %c2 : index
  %span, %piece = tile.find_piece %edges[%slot] size 16 : !edges
  %column = arith.muli %piece, %c16 : index
  // expected-error @below {{grid axis 0 may store}}
  tile.store %zeros, %o[%span, %column] along [1] : !t -> !m
}

// -----

!v = memref<?xf32>
!m = memref<?x?xf32>
!edges = memref<?xi64>
!t = tensor<16xf32>

tile.kernel @tokens_of_a_piece(%edges: !edges, %o: !m) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c16 = arith.constant 16 : index
  %c64 = arith.constant 64 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %span, %piece = tile.find_piece %edges[%id] size 64 : !edges
  %start, %length = tile.span %edges[%span] : !edges
  %position = arith.muli %piece, %c64 : index
  %left = arith.subi %length, %position : index
  %count = arith.minsi %left, %c64 : index
  %first = arith.addi %start, %position : index
  scf.for %i = %c0 to %count step %c2 {
    %row = arith.addi %first, %i : index
    tile.store %zeros, %o[%row, %c0] along [1] : !t -> !m
    %j = arith.addi %i, %c1 : index
    %inside = arith.cmpi slt, %j, %left : index
    %columns = arith.select %inside, %c16, %c0 : index
    %next = arith.addi %row, %c1 : index
    tile.store %zeros, %o[%next, %c0] along [1] valid [%columns] : !t -> !m
  }
}

tile.kernel @one_token_past_the_span(%edges: !edges, %o: !m) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  %c64 = arith.constant 64 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %span, %piece = tile.find_piece %edges[%id] size 64 : !edges
  %start, %length = tile.span %edges[%span] : !edges
  %position = arith.muli %piece, %c64 : index
  %left = arith.subi %length, %position : index
  %first = arith.addi %start, %position : index
  scf.for %i = %c0 to %c64 step %c1 {
    %inside = arith.cmpi sle, %i, %left : index
    %columns = arith.select %inside, %c16, %c0 : index
    %row = arith.addi %first, %i : index
    // expected-error @below {{grid axis 0 may store}}
    tile.store %zeros, %o[%row, %c0] along [1] valid [%columns] : !t -> !m
  }
}

// An idle slot's `left` is negative, which is huge without its sign.
tile.kernel @unsigned_minimum(%edges: !edges, %o: !v) {
  %c16 = arith.constant 16 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %span, %piece = tile.find_piece %edges[%id] size 16 : !edges
  %start, %length = tile.span %edges[%span] : !edges
  %position = arith.muli %piece, %c16 : index
  %left = arith.subi %length, %position : index
  %count = arith.minui %left, %c16 : index
  %row = arith.addi %start, %position : index
  // expected-error @below {{grid axis 0 may store}}
  tile.store %zeros, %o[%row] along [0] valid [%count] : !t -> !v
}

// -----

!v = memref<?xf32>
!m = memref<?x?xf32>
!edges = memref<?xi64>
!t = tensor<16xf32>

tile.kernel @whole_span(%edges: !edges, %o: !v) {
  %c0 = arith.constant 0 : index
  %c16 = arith.constant 16 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %start, %length = tile.span %edges[%id] : !edges
  scf.for %position = %c0 to %length step %c16 {
    %left = arith.subi %length, %position : index
    %row = arith.addi %start, %position : index
    tile.store %zeros, %o[%row] along [0] valid [%left] : !t -> !v
  }
}

tile.kernel @last_chunk_not_cut(%edges: !edges, %o: !v) {
  %c0 = arith.constant 0 : index
  %c16 = arith.constant 16 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %start, %length = tile.span %edges[%id] : !edges
  scf.for %position = %c0 to %length step %c16 {
    %row = arith.addi %start, %position : index
    // expected-error @below {{grid axis 0 may store}}
    tile.store %zeros, %o[%row] along [0] : !t -> !v
  }
}

// Empty spans share their start.
tile.kernel @at_the_start(%edges: !edges, %o: !m) {
  %c0 = arith.constant 0 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %start, %length = tile.span %edges[%id] : !edges
  // expected-error @below {{grid axis 0 may store}}
  tile.store %zeros, %o[%start, %c0] along [1] : !t -> !m
}

tile.kernel @length_of_another_span(%edges: !edges, %o: !v) {
  %c1 = arith.constant 1 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %next = arith.addi %id, %c1 : index
  %start, %length = tile.span %edges[%id] : !edges
  %end, %other = tile.span %edges[%next] : !edges
  // expected-error @below {{grid axis 0 may store}}
  tile.store %zeros, %o[%start] along [0] valid [%other] : !t -> !v
}

tile.kernel @two_sets_of_edges(%edges: !edges, %others: !edges, %o: !v) {
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %start, %length = tile.span %edges[%id] : !edges
  %first, %count = tile.span %others[%id] : !edges
  // expected-note @below {{the other store}}
  tile.store %zeros, %o[%start] along [0] valid [%length] : !t -> !v
  // expected-error @below {{grid axis 0 may store}}
  tile.store %zeros, %o[%first] along [0] valid [%count] : !t -> !v
}

// -----

!v = memref<?xf32>
!edges = memref<?xi64>
!t = tensor<16xf32>

// Edges that change during the launch promise nothing.
tile.kernel @moving_edges(%edges: !edges, %o: !v) {
  %c1 = arith.constant 1 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %moved = arith.constant dense<0> : tensor<16xi64>
  // expected-error @below {{determinism rule 3: a program may read an element of argument 0}}
  %start, %length = tile.span %edges[%id] : !edges
  // expected-note @below {{the store}}
  tile.store %moved, %edges[%id] along [0] valid [%c1] : tensor<16xi64> -> !edges
  // expected-error @below {{may store to one element of argument 1}}
  tile.store %zeros, %o[%start] along [0] valid [%length] : !t -> !v
}
