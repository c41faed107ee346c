// RUN: gdn-opt %s --split-input-file --tile-verify-determinism --verify-diagnostics

// Rule 1: every op is known, and gives one result for given operands.

!v = memref<?xf32>
!t = tensor<16xf32>

tile.kernel @atomic(%sum: !v) {
  %c0 = arith.constant 0 : index
  %zeros = arith.constant dense<0.0> : !t
  // expected-error @below {{determinism rule 1: 'tile.atomic_add' in @atomic adds floats to argument 0 in no fixed order; store partial sums}}
  tile.atomic_add %zeros, %sum[%c0] along [0] : !t -> !v
}

// -----

!v = memref<?xf32>
!t = tensor<16xf32>

// Nothing in a nondet kernel is checked.
tile.kernel @atomic(%sum: !v) attributes {nondet} {
  %c8 = arith.constant 8 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  %x = arith.addf %zeros, %zeros fastmath<fast> : !t
  %row = arith.muli %id, %c8 : index
  tile.atomic_add %x, %sum[%row] along [0] : !t -> !v
  tile.store %zeros, %sum[%row] along [0] : !t -> !v
}

// -----

tile.kernel @fastmath(%x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  // expected-error @below {{'arith.addf' in @fastmath leaves its result to the compiler with fastmath<reassoc>}}
  %a = arith.addf %x, %x fastmath<reassoc> : f32
  scf.for %i = %c0 to %c4 step %c1 {
    // expected-error @below {{fastmath<contract>; keep to 'afn', and write math.fma to fuse}}
    %b = arith.mulf %x, %x fastmath<contract> : f32
  }
  // expected-error @below {{'math.exp' in @fastmath leaves its result to the compiler with fastmath<nnan,afn>}}
  %c = math.exp %x fastmath<nnan,afn> : f32
  %approximate = arith.divf %x, %x fastmath<afn> : f32
  %exact = math.fma %x, %x, %x fastmath<none> : f32
}

// -----

!v = memref<?xf32>

tile.kernel @unknown(%counter: memref<1xi32>, %o: !v, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %one = arith.constant 1 : i32
  // expected-error @below {{'memref.atomic_rmw' in @unknown is not known to be deterministic}}
  %ticket = memref.atomic_rmw addi %one, %counter[%c0] : (i32, memref<1xi32>) -> i32
  // expected-error @below {{'memref.store' in @unknown is not known}}
  memref.store %x, %o[%c0] : !v
  // expected-error @below {{'scf.parallel' in @unknown is not known}}
  scf.parallel (%i) = (%c0) to (%c4) step (%c1) {
  }
  // expected-error @below {{'memref.extract_aligned_pointer_as_index' in @unknown is not known}}
  %address = memref.extract_aligned_pointer_as_index %o : !v -> index
}

// -----

!v = memref<?xf32>

tile.kernel @hidden(%a: !v, %b: !v) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %id = tile.program_id 0
  %first = arith.cmpi eq, %id, %c0 : index
  // expected-error @below {{'arith.select' in @hidden hides which memref is accessed}}
  %either = arith.select %first, %a, %b : !v
  // expected-error @below {{'scf.for' in @hidden hides which memref is accessed}}
  %last = scf.for %i = %c0 to %c4 step %c1 iter_args(%m = %a) -> !v {
    scf.yield %b : !v
  }
}

// -----

!v = memref<?xf32>

tile.kernel @idle(%a: !v) {
}

func.func @host(%a: !v, %b: !v, %n: index) {
  %c0 = arith.constant 0 : index
  %empty = arith.cmpi eq, %n, %c0 : index
  // expected-error @below {{determinism rule 1: 'arith.select' in @host is not known on the host}}
  %either = arith.select %empty, %a, %b : !v
  tile.launch @idle grid(%n) (%either) : !v
  return
}

// -----

!v = memref<?xf32>

tile.kernel @idle(%a: !v) {
}

func.func @host(%a: !v, %b: !v, %n: index) {
  // expected-error @below {{'memref.copy' in @host is not known on the host}}
  memref.copy %a, %b : !v to !v
  tile.launch @idle grid(%n) (%a) : !v
  return
}

// -----

!v = memref<?xf32>

tile.kernel @idle(%a: !v) {
}

func.func @host(%a: memref<*xf32>, %n: index) {
  // expected-error @below {{'memref.cast' in @host is not known on the host}}
  %ranked = memref.cast %a : memref<*xf32> to !v
  tile.launch @idle grid(%n) (%ranked) : !v
  return
}

// -----

!v = memref<?xf32>

tile.kernel @idle(%a: !v) {
}

// expected-error @below {{@host has several blocks}}
func.func @host(%a: !v, %n: index) {
  return
^unreached:
  tile.launch @idle grid(%n) (%a) : !v
  return
}
