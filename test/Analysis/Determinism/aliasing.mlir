// RUN: gdn-opt %s --split-input-file --tile-verify-determinism --verify-diagnostics

// Rules 2 and 3 for arguments that are views of one buffer.

!v = memref<?xf32>
!t = tensor<16xf32>

tile.kernel @add(%a: !v, %b: !v, %o: !v) {
  %c16 = arith.constant 16 : index
  %id = tile.program_id 0
  %row = arith.muli %id, %c16 : index
  %x = tile.load %a[%row] along [0] : !v -> !t
  %y = tile.load %b[%row] along [0] : !v -> !t
  %sum = arith.addf %x, %y : !t
  tile.store %sum, %o[%row] along [0] : !t -> !v
}

func.func @host(%x: !v {tile.name = "x"}, %o: !v, %n: index) {
  tile.launch @add grid(%n) (%x, %x, %o) : !v, !v, !v
  // expected-error @below {{determinism rule 3: argument 2 ('x') of @add is written and may overlap argument 1, which is read; pass the buffer once}}
  tile.launch @add grid(%n) (%o, %x, %x) : !v, !v, !v
  return
}

// -----

!v = memref<?xf32>
!t = tensor<16xf32>
!view = memref<?xf32, strided<[?], offset: ?>>

tile.kernel @two(%a: !view, %b: !view) {
  %c0 = arith.constant 0 : index
  %zeros = arith.constant dense<0.0> : !t
  tile.store %zeros, %a[%c0] along [0] : !t -> !view
  tile.store %zeros, %b[%c0] along [0] : !t -> !view
}

func.func @slices(%o: !v, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %less = arith.subi %n, %c1 : index
  %low = memref.subview %o[%c0] [%n] [%c1] : !v to !view
  %high = memref.subview %o[%n] [%n] [%c1] : !v to !view
  %early = memref.subview %o[%less] [%n] [%c1] : !v to !view
  tile.launch @two grid(%c1) (%low, %high) : !view, !view
  // expected-error @below {{determinism rule 2: argument 0 ('arg0') of @two is written and may overlap argument 1, which is written too}}
  tile.launch @two grid(%c1) (%low, %early) : !view, !view

  %even = memref.subview %o[%c0] [%n] [%c2] : !v to !view
  %odd = memref.subview %o[%c1] [%n] [%c2] : !v to !view
  %thirds = memref.subview %o[%c1] [%n] [%c3] : !v to !view
  tile.launch @two grid(%c1) (%even, %odd) : !view, !view
  // expected-error @below {{may overlap argument 1}}
  tile.launch @two grid(%c1) (%even, %thirds) : !view, !view

  %whole = memref.cast %o : !v to !view
  // expected-error @below {{may overlap argument 1}}
  tile.launch @two grid(%c1) (%whole, %high) : !view, !view

  // This offset counts from the start of %o, not of %high.
  %escaped = memref.reinterpret_cast %high to offset: [%c0], sizes: [%n], strides: [%c1] : !view to !view
  // expected-error @below {{may overlap argument 1}}
  // expected-error @below {{may have one address}}
  tile.launch @two grid(%c1) (%low, %escaped) : !view, !view
  return
}

func.func @reshapes(%o: memref<64xf32>) {
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c16 = arith.constant 16 : index
  %c17 = arith.constant 17 : index
  %matrix = memref.expand_shape %o [[0, 1]] output_shape [4, 16] : memref<64xf32> into memref<4x16xf32>
  %row2 = memref.subview %matrix[%c2, 0] [1, %c16] [1, %c1] : memref<4x16xf32> to !view
  %flat = memref.collapse_shape %matrix [[0, 1]] : memref<4x16xf32> into memref<64xf32>
  %before = memref.subview %flat[%c16] [%c16] [%c1] : memref<64xf32> to !view
  %across = memref.subview %flat[%c17] [%c16] [%c1] : memref<64xf32> to !view
  tile.launch @two grid(%c1) (%row2, %before) : !view, !view
  // expected-error @below {{may overlap argument 1}}
  tile.launch @two grid(%c1) (%row2, %across) : !view, !view

  %columns = memref.transpose %matrix (i, j) -> (j, i) : memref<4x16xf32> to memref<16x4xf32, strided<[1, 16]>>
  %also_row1 = memref.subview %columns[0, %c1] [%c16, 1] [%c1, 1] : memref<16x4xf32, strided<[1, 16]>> to !view
  tile.launch @two grid(%c1) (%row2, %also_row1) : !view, !view
  // expected-error @below {{may overlap argument 1}}
  tile.launch @two grid(%c1) (%before, %also_row1) : !view, !view
  return
}

// -----

!t = tensor<16xf32>
!any = memref<4x16xf32, strided<[?, 1]>>
!padded = memref<4x16xf32, strided<[20, 1]>>
!folded = memref<4x16xf32, strided<[15, 1]>>

tile.kernel @rows(%o: !any) {
  %c0 = arith.constant 0 : index
  %zeros = arith.constant dense<0.0> : !t
  %id = tile.program_id 0
  tile.store %zeros, %o[%id, %c0] along [1] : !t -> !any
}

func.func @host(%padded: !padded, %folded: !folded, %flat: memref<64xf32>, %n: index) {
  %c4 = arith.constant 4 : index
  %a = memref.cast %padded : !padded to !any
  tile.launch @rows grid(%c4) (%a) : !any
  %b = memref.cast %folded : !folded to !any
  // expected-error @below {{determinism rule 2: two elements of argument 0 ('arg1') of @rows, which is written, may have one address}}
  tile.launch @rows grid(%c4) (%b) : !any
  %c = memref.reinterpret_cast %flat to offset: [0], sizes: [4, 16], strides: [%n, 1] : memref<64xf32> to !any
  // expected-error @below {{may have one address}}
  tile.launch @rows grid(%c4) (%c) : !any
  %d = memref.subview %padded[0, 0] [4, 16] [%n, 1] : !padded to !any
  // expected-error @below {{may have one address}}
  tile.launch @rows grid(%c4) (%d) : !any
  return
}
