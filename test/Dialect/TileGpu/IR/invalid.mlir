// RUN: gdn-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{a layout needs 5 lane bases, got 2}}
#few = #tilegpu.layout<registers = [], lanes = [1, 2], warps = []>

// -----

// expected-error @below {{each basis must be 0 or a new power of two, got 3}}
#sum = #tilegpu.layout<registers = [3], lanes = [0, 0, 0, 0, 0], warps = []>

// -----

// expected-error @below {{each basis must be 0 or a new power of two, got 2}}
#twice = #tilegpu.layout<registers = [2], lanes = [1, 2, 4, 8, 16], warps = []>

// -----

tile.kernel @other_shape() {
  %buffer = tilegpu.alloc : !tilegpu.shared<tensor<16xf32>>
  // expected-error @below {{the buffer holds one tile of this shape and type}}
  %t = tilegpu.read %buffer : !tilegpu.shared<tensor<16xf32>> -> tensor<32xf32>
}

// -----

#half = #tilegpu.layout<registers = [], lanes = [1, 2, 4, 8, 0], warps = []>
// expected-error @below {{a layout needs one basis for each bit of its tile's row-major index}}
!uncovered = tensor<32xf32, #half>

// -----

// expected-error @below {{a buffer needs a tile without a layout, whose sizes are powers of two}}
!scalar = !tilegpu.shared<tensor<f32>>

// -----

// expected-error @below {{a buffer needs a tile without a layout, whose sizes are powers of two}}
!indices = !tilegpu.shared<tensor<16xindex>>

// -----

// expected-error @below {{a buffer needs 1 to 8 slots, got 0}}
!empty = !tilegpu.shared<tensor<16xf32>, slots = 0>

// -----

#half = #tilegpu.layout<registers = [], lanes = [1, 2, 4, 8, 0], warps = []>
!buffer = !tilegpu.shared<tensor<32xf32>>
tile.kernel @short_copy(%m: memref<?xf32>, %n: index) {
  %buffer = tilegpu.alloc : !buffer
  // expected-error @below {{the layout covers the buffer's tile}}
  tilegpu.copy_async %m[%n] along [0] into %buffer {layout = #half} : memref<?xf32> -> !buffer
}

// -----

!ring = !tilegpu.shared<tensor<16xf32>, slots = 2>
tile.kernel @other_slot(%n: index) {
  %ring = tilegpu.alloc : !ring
  // expected-error @below {{must give one tile of the ring}}
  %slot = tilegpu.slot %ring[%n] : !ring -> !tilegpu.shared<tensor<32xf32>>
}

// -----

!buffer = !tilegpu.shared<tensor<32x16xf32>>
tile.kernel @other_depth() {
  %x = arith.constant dense<0.0> : tensor<16x16xf32>
  %buffer = tilegpu.alloc : !buffer
  // expected-error @below {{needs operands whose sizes and types make a product}}
  %y = tilegpu.mma %x, %buffer, %x : tensor<16x16xf32>, !buffer -> tensor<16x16xf32>
}

// -----

tile.kernel @vector() {
  %buffer = tilegpu.alloc : !tilegpu.shared<tensor<16xf32>>
  // expected-error @below {{needs a square matrix of f32}}
  tilegpu.invert_diagonal %buffer : !tilegpu.shared<tensor<16xf32>>
}

// -----

!buffer = !tilegpu.shared<tensor<32x16xf32>>
tile.kernel @oblong() {
  %buffer = tilegpu.alloc : !buffer
  // expected-error @below {{needs a square matrix of f32}}
  %x = tilegpu.merge_inverse %buffer : !buffer -> tensor<32x16xf32>
}
