// RUN: gdn-opt %s --split-input-file --tile-print-launch-plan --verify-diagnostics -o /dev/null

// expected-error @below {{exactly one func.func, but this one has 0}}
module {}

// -----

func.func @first() { return }
// expected-error @below {{exactly one func.func, but this one has 2}}
func.func @second() { return }

// -----

// expected-error @below {{function has no body}}
func.func private @declared()

// -----

// expected-error @below {{two are called 'x'}}
func.func @twins(%a: f32 {tile.name = "x"}, %b: f32 {tile.name = "x"}) { return }

// -----

// expected-error @below {{two are called 'arg0'}}
func.func @takes_a_default_name(%a: f32) -> (memref<4xf32> {tile.name = "arg0"}) {
  %y = tile.workspace() : memref<4xf32>
  return %y : memref<4xf32>
}

// -----

// expected-error @below {{must be one block}}
func.func @two_blocks() {
  return
^other:
  return
}

// -----

// expected-error @below {{but 'n' is 'index'}}
func.func @index_argument(%n: index {tile.name = "n"}) { return }

// -----

// expected-error @below {{but 'arg0' is 'memref<4xf64>'}}
func.func @f64_argument(%x: memref<4xf64>) { return }

// -----

func.func @returns_input(%x: memref<4xf32>) -> memref<4xf32> {
  // expected-error @below {{a result is the whole of an op's result or of a tile.workspace, as it is or reshaped, but 'result0' is not}}
  return %x : memref<4xf32>
}

// -----

func.func @returns_slice() -> memref<2xf32, strided<[1]>> {
  %y = tile.workspace() : memref<4xf32>
  %half = memref.subview %y[0] [2] [1] : memref<4xf32> to memref<2xf32, strided<[1]>>
  // expected-error @below {{but 'result0' is not}}
  return %half : memref<2xf32, strided<[1]>>
}

// -----

func.func @returns_twice() -> (memref<4xf32>, memref<?xf32>) {
  %y = tile.workspace() : memref<4xf32>
  %same = memref.cast %y : memref<4xf32> to memref<?xf32>
  // expected-error @below {{'result0' and 'result1' are the same buffer}}
  return %y, %same : memref<4xf32>, memref<?xf32>
}

// -----

func.func @loads(%x: memref<f32>) {
  // expected-error @below {{'memref.load' op cannot run in the host function}}
  // expected-note @below {{belongs in a tile.kernel}}
  %value = memref.load %x[] : memref<f32>
  return
}

// -----

func.func @narrow_integer() {
  // expected-error @below {{gives 'i32', but the host function has only}}
  %c1 = arith.constant 1 : i32
  return
}

// -----

func.func @unranked(%x: memref<4xf32>) {
  // expected-error @below {{gives 'memref<*xf32>'}}
  %any = memref.cast %x : memref<4xf32> to memref<*xf32>
  return
}

// -----

func.func @dynamic_dimension(%x: memref<?x?xf32>) {
  %c0 = arith.constant 0 : index
  %rows = memref.dim %x, %c0 : memref<?x?xf32>
  // expected-error @below {{needs a constant index below 2}}
  %size = memref.dim %x, %rows : memref<?x?xf32>
  return
}

// -----

func.func @boundaries_in_workspace() {
  %c4 = arith.constant 4 : index
  %edges = tile.workspace() : memref<4xi64>
  // expected-error @below {{needs a view of an input}}
  tile.require_boundaries %edges, %c4 : memref<4xi64>
  return
}

// -----

tile.kernel @fill(%x: memref<16xf32>) {
  %c0 = arith.constant 0 : index
  %zero = arith.constant dense<0.0> : tensor<16xf32>
  tile.store %zero, %x[%c0] along [0] : tensor<16xf32> -> memref<16xf32>
}
func.func @writes_input(%x: memref<16xf32> {tile.name = "x"}) {
  %c1 = arith.constant 1 : index
  // expected-note @below {{mark an argument that may change as 'tile.in_place'}}
  // expected-error @below {{inputs are read-only, but @fill writes to 'x'}}
  tile.launch @fill grid(%c1) (%x) : memref<16xf32>
  return
}
