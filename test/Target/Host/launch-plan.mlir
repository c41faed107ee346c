// RUN: gdn-opt %s --split-input-file --tile-print-launch-plan -o /dev/null | FileCheck %s --match-full-lines

// Slots: an address, dynamic sizes, dynamic strides; then the grid.
//      CHECK: plan slots
// CHECK-NEXT:   input x: bf16 [?, ?, 12] strides [?, ?, 1] aligned to 8
// CHECK-NEXT:   input arg1: f32
// CHECK-NEXT:   result y: f32 [x.size1, 4]
// CHECK-NEXT:   workspace 0 bytes
// CHECK-NEXT:   launch kernel1 for (x.size1 * 3) programs
// CHECK-NEXT:     &x + 0
// CHECK-NEXT:     x.size0
// CHECK-NEXT:     x.size1
// CHECK-NEXT:     x.stride0
// CHECK-NEXT:     x.stride1
// CHECK-NEXT:     arg1
// CHECK-NEXT:     1069547520
// CHECK-NEXT:     3
// CHECK-NEXT:     &y + 0
// CHECK-NEXT:     x.size1
// CHECK-NEXT:     x.size1
// CHECK-NEXT:     3
// CHECK-NEXT:     1
!x = memref<?x?x12xbf16, strided<[?, ?, 1], offset: ?>>
tile.kernel @unused(%n: index) {}
tile.kernel @k(%x: !x, %a: f32, %b: f32, %n: index, %y: memref<?x4xf32>) {}
func.func @slots(%x: !x {tile.name = "x"}, %a: f32) -> (memref<?x4xf32> {tile.name = "y"}) {
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %b = arith.constant 1.5 : f32
  %n = memref.dim %x, %c1 : !x
  %y = tile.workspace(%n) : memref<?x4xf32>
  tile.launch @k grid(%n, %c3) (%x, %a, %b, %c3, %y) : !x, f32, f32, index, memref<?x4xf32>
  return %y : memref<?x4xf32>
}

// -----

// Nothing is asked of a strided input.
//      CHECK: plan strided
// CHECK-NEXT:   input arg0: i64 [?, 2] strides [?, ?]
func.func @strided(%x: memref<?x2xi64, strided<[?, ?]>> {tile.strided}) {
  return
}

// -----

// Constants fold, and a requirement that is proved or repeated is dropped.
//      CHECK: plan arithmetic
// CHECK-NEXT:   input arg0: f32 [?] strides [1] aligned to 4
// CHECK-NEXT:   require ((arg0.size0 + 6) - 3) <= (arg0.size0 / 3): signed
// CHECK-NEXT:   require divu(arg0.size0, 3) == ceildivu(arg0.size0, 3): unsigned
// CHECK-NEXT:   require min(ceildiv(arg0.size0, 3), 6) == max((arg0.size0 % 3), 3): extremes
// CHECK-NEXT:   require 6 <= 3: never
// CHECK-NEXT:   workspace 0 bytes
func.func @arithmetic(%x: memref<?xf32>) {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %n = memref.dim %x, %c0 : memref<?xf32>
  %c6 = arith.muli %c2, %c3 : index
  %sum = arith.addi %c6, %n : index
  %difference = arith.subi %sum, %c3 : index
  %divs = arith.divsi %n, %c3 : index
  %divu = arith.divui %n, %c3 : index
  %ceils = arith.ceildivsi %n, %c3 : index
  %ceilu = arith.ceildivui %n, %c3 : index
  %rest = arith.remsi %n, %c3 : index
  %min = arith.minsi %ceils, %c6 : index
  %max = arith.maxsi %rest, %c3 : index
  tile.require le %difference, %divs, "signed"
  tile.require eq %divu, %ceilu, "unsigned"
  tile.require eq %min, %max, "extremes"
  tile.require eq %min, %max, "again"
  tile.require le %c0, %sum, "proved"
  tile.require le %c6, %c3, "never"
  return
}

// -----

// Temporaries are laid out in order; a reshaped result is none of them.
//      CHECK: plan temporaries
//      CHECK:   require (arg0.size0 - 1) >= 0: dimension 0 of a temporary buffer would have a negative size
// CHECK-NEXT:   result result0: f16 [(arg0.size0 * 8)]
// CHECK-NEXT:   temporary0: 24 bytes at 0
// CHECK-NEXT:   temporary1: ((arg0.size0 - 1) * 4) bytes at 128
// CHECK-NEXT:   workspace (((arg0.size0 - 1) * 4) + 128) bytes
func.func @temporaries(%x: memref<?xf32>) -> memref<?xf16> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = memref.dim %x, %c0 : memref<?xf32>
  %fewer = arith.subi %n, %c1 : index
  %first = tile.workspace() : memref<3xi64>
  %result = tile.workspace(%n) : memref<?x8xf16>
  %second = tile.workspace(%fewer) : memref<?xf32>
  %flat = memref.collapse_shape %result [[0, 1]] : memref<?x8xf16> into memref<?xf16>
  return %flat : memref<?xf16>
}

// -----

// A slice that drops a dimension and takes every second entry, checked once.
//      CHECK: plan slice
//      CHECK:   require 3 <= cu.size0: a slice of 'cu' along dimension 0 ends too late
// CHECK-NEXT:   require 8 <= cu.size1: a slice of 'cu' along dimension 1 ends too late
// CHECK-NEXT:   boundaries cu offset ((cu.stride0 * 2) + 1) count 4 stride 2 limit 9
// CHECK-NEXT:   workspace 0 bytes
func.func @slice(%cu: memref<?x?xi32> {tile.name = "cu"}) {
  %c9 = arith.constant 9 : index
  %row = memref.subview %cu[2, 1] [1, 4] [1, 2] : memref<?x?xi32> to memref<4xi32, strided<[2], offset: ?>>
  tile.require_boundaries %row, %c9 : memref<4xi32, strided<[2], offset: ?>>
  tile.require_boundaries %row, %c9 : memref<4xi32, strided<[2], offset: ?>>
  return
}

// -----

// Reshapes and casts are checked where the types do not prove them.
//      CHECK: plan reshapes
//      CHECK:   require x.stride0 == 8 if (x.size0 - 1) > 0: 'x' is reshaped in place, so the stride of dimension 0 must span the dimensions that it is merged with
// CHECK-NEXT:   require x.size0 == ((x.size0 / 4) * 4): dimension 0 of 'x' must be the product of the sizes that it is split into
// CHECK-NEXT:   require x.size0 == 12: dimension 1 of a view of 'x' must have the size that its type gives it
// CHECK-NEXT:   require x.stride0 == 16: dimension 1 of a view of 'x' must have the stride that its type gives it
// CHECK-NEXT:   workspace 0 bytes
!x = memref<?x8xf32, strided<[?, 1]>>
func.func @reshapes(%x: !x {tile.name = "x"}) {
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %n = memref.dim %x, %c0 : !x
  %flat = memref.collapse_shape %x [[0, 1]] : !x into memref<?xf32, strided<[1]>>
  %groups = arith.divsi %n, %c4 : index
  %split = memref.expand_shape %x [[0, 1], [2]] output_shape [%groups, 4, 8]
      : !x into memref<?x4x8xf32, strided<[?, ?, 1]>>
  %swapped = memref.transpose %x (i, j) -> (j, i) : !x to memref<8x?xf32, strided<[1, ?]>>
  %fixed = memref.cast %swapped : memref<8x?xf32, strided<[1, ?]>> to memref<8x12xf32, strided<[1, 16]>>
  return
}

// -----

// Of two dimensions of size 1, the shape says which is dropped.
//      CHECK: plan dropped_among_dynamic_strides
//      CHECK:     &arg0 + ((arg0.stride2 * 2) * 4)
// CHECK-NEXT:     arg0.size1
// CHECK-NEXT:     arg0.stride0
// CHECK-NEXT:     arg0.stride1
// CHECK-NEXT:     arg0.size1
!all = memref<1x?x3x8xf32, strided<[?, ?, ?, 1]>>
!part = memref<1x?x8xf32, strided<[?, ?, 1], offset: ?>>
tile.kernel @k(%x: !part, %n: index) {
}
func.func @dropped_among_dynamic_strides(%x: !all) {
  %c1 = arith.constant 1 : index
  %n = memref.dim %x, %c1 : !all
  %part = memref.subview %x[0, 0, 2, 0] [1, %n, 1, 8] [1, 1, 1, 1] : !all to !part
  %m = memref.dim %part, %c1 : !part
  tile.launch @k grid(%c1) (%part, %m) : !part, index
  return
}

// -----

// CHECK-LABEL: plan pool
//       CHECK:   input arg0: f32 [?, 16] strides [16, 1] aligned to 16 in place
//       CHECK:   require arg1.size0 >= 1: a lower bound
//  CHECK-NEXT:   slots arg1 offset 0 count arg1.size0 stride 1 limit arg0.size0
//  CHECK-NEXT:   nonnegative arg1 offset 0 count arg1.size0 stride 1{{$}}
//  CHECK-NEXT:   spans arg2 offset 0 count 3 stride 2 and 1 limit 1
func.func @pool(%pool: memref<?x16xf32> {tile.in_place}, %slots: memref<?xi32>, %spans: memref<3x2xi64>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %states = memref.dim %pool, %c0 : memref<?x16xf32>
  %count = memref.dim %slots, %c0 : memref<?xi32>
  tile.require le %c1, %count, "a lower bound"
  tile.require_slots %slots, %states : memref<?xi32>
  tile.require_nonnegative %slots : memref<?xi32>
  tile.require_spans %spans, %c1 : memref<3x2xi64>
  return
}
