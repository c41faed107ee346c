// RUN: gdn-opt %s --split-input-file --tile-verify-determinism --verify-diagnostics

// Rule 3: no program reads what another writes, or what nothing wrote.

!v = memref<?xf32>
!m = memref<?x?xf32>
!t = tensor<16xf32>

tile.kernel @in_place(%x: !v) {
  %c16 = arith.constant 16 : index
  %id = tile.program_id 0
  %row = arith.muli %id, %c16 : index
  %t = tile.load %x[%row] along [0] : !v -> !t
  tile.store %t, %x[%row] along [0] : !t -> !v
}

tile.kernel @in_place_with_a_halo(%x: !v) {
  %c1 = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  %id = tile.program_id 0
  %row = arith.muli %id, %c16 : index
  %before = arith.subi %row, %c1 : index
  // expected-error @below {{determinism rule 3: a program may read an element of argument 0 of @in_place_with_a_halo that another along grid axis 0 writes; write to a second buffer}}
  %t = tile.load %x[%before] along [0] : !v -> !t
  // expected-note @below {{the store}}
  tile.store %t, %x[%row] along [0] : !t -> !v
}

tile.kernel @scalar_of_the_first_program(%x: !m) {
  %c0 = arith.constant 0 : index
  %c15 = arith.constant 15 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  // expected-note @below {{the store}}
  tile.store %zeros, %x[%id, %c0] along [1] : !t -> !m
  // expected-error @below {{another along grid axis 0 writes}}
  %first = memref.load %x[%c0, %c15] : !m
}

tile.kernel @scalar_beside_the_stores(%x: !m) {
  %c0 = arith.constant 0 : index
  %c16 = arith.constant 16 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  tile.store %zeros, %x[%id, %c0] along [1] : !t -> !m
  %beside = memref.load %x[%c0, %c16] : !m
}

// -----

!v = memref<?xf32>
!t = tensor<16xf32>

tile.kernel @copy(%x: !v, %o: !v) {
  %c16 = arith.constant 16 : index
  %id = tile.program_id 0
  %row = arith.muli %id, %c16 : index
  // expected-error @below {{determinism rule 3: argument 0 (workspace) of @copy is read before anything wrote it; fill it in an earlier launch}}
  %t = tile.load %x[%row] along [0] : !v -> !t
  tile.store %t, %o[%row] along [0] : !t -> !v
}

func.func @wrong_order(%x: !v, %o: !v, %n: index) {
  %middle = tile.workspace(%n) : !v
  // expected-note @below {{launched here}}
  tile.launch @copy grid(%n) (%middle, %o) : !v, !v
  tile.launch @copy grid(%n) (%x, %middle) : !v, !v
  return
}

func.func @right_order(%x: !v, %o: !v, %n: index) {
  %middle = tile.workspace(%n) : !v
  tile.launch @copy grid(%n) (%x, %middle) : !v, !v
  tile.launch @copy grid(%n) (%middle, %o) : !v, !v
  return
}

// -----

!v = memref<?xf32>
!t = tensor<16xf32>
!view = memref<?xf32, strided<[?], offset: ?>>

tile.kernel @fill(%o: !view) attributes {nondet} {
  %c0 = arith.constant 0 : index
  %zeros = arith.constant dense<0.0> : !t
  tile.store %zeros, %o[%c0] along [0] : !t -> !view
}

tile.kernel @read(%x: !view) {
  %c0 = arith.constant 0 : index
  // expected-error @below {{is read before anything wrote it}}
  %t = tile.load %x[%c0] along [0] : !view -> !t
}

// A nondet launch counts as a write, but only to the part that it is given.
func.func @halves(%n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  %c32 = arith.constant 32 : index
  %both = tile.workspace(%c32) : !v
  %low = memref.subview %both[%c0] [%c16] [%c1] : !v to !view
  %high = memref.subview %both[%c16] [%c16] [%c1] : !v to !view
  tile.launch @fill grid(%n) (%low) : !view
  tile.launch @read grid(%n) (%low) : !view
  // expected-note @below {{launched here}}
  tile.launch @read grid(%n) (%high) : !view
  return
}

// -----

!m = memref<?x?xf32>
!t = tensor<16xf32>

tile.kernel @scratch(%w: !m) {
  %c0 = arith.constant 0 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  tile.store %zeros, %w[%id, %c0] along [1] : !t -> !m
  %t = tile.load %w[%id, %c0] along [1] : !m -> !t
}

tile.kernel @accumulate(%w: !m) {
  %c0 = arith.constant 0 : index
  %id = tile.program_id 0
  // expected-error @below {{argument 0 (workspace) of @accumulate is read before anything wrote it}}
  %t = tile.load %w[%id, %c0] along [1] : !m -> !t
  tile.store %t, %w[%id, %c0] along [1] : !t -> !m
}

tile.kernel @other_columns(%w: !m) {
  %c0 = arith.constant 0 : index
  %c16 = arith.constant 16 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  tile.store %zeros, %w[%id, %c0] along [1] : !t -> !m
  // expected-error @below {{of @other_columns is read before anything wrote it}}
  %t = tile.load %w[%id, %c16] along [1] : !m -> !t
}

func.func @host(%n: index) {
  %c32 = arith.constant 32 : index
  %a = tile.workspace(%n, %c32) : !m
  %b = tile.workspace(%n, %c32) : !m
  %c = tile.workspace(%n, %c32) : !m
  tile.launch @scratch grid(%n) (%a) : !m
  // expected-note @below {{launched here}}
  tile.launch @accumulate grid(%n) (%b) : !m
  // expected-note @below {{launched here}}
  tile.launch @other_columns grid(%n) (%c) : !m
  return
}

// -----

!edges = memref<?xi64>

tile.kernel @spans(%edges: !edges) {
  %id = tile.program_id 0
  // expected-error @below {{is read before anything wrote it}}
  %start, %length = tile.span %edges[%id] : !edges
}

func.func @host(%n: index) {
  %edges = tile.workspace(%n) : !edges
  // expected-note @below {{launched here}}
  tile.launch @spans grid(%n) (%edges) : !edges
  return
}

// -----

!v = memref<?xf32>
!m = memref<?x?xf32>
!t = tensor<16xf32>

tile.kernel @forgets(%o: !m, %state: !m) {
  %c0 = arith.constant 0 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  tile.store %zeros, %o[%id, %c0] along [1] : !t -> !m
}

func.func @host(%n: index) -> (!m, !m {tile.name = "state"}, !v) {
  %c0 = arith.constant 0 : index
  %c16 = arith.constant 16 : index
  %o = tile.workspace(%n, %c16) : !m
  %state = tile.workspace(%n, %c16) : !m
  %empty = tile.workspace(%c0) : !v
  tile.launch @forgets grid(%n) (%o, %state) : !m, !m
  // expected-error @below {{determinism rule 3: no launch writes the result 'state'}}
  return %o, %state, %empty : !m, !m, !v
}
