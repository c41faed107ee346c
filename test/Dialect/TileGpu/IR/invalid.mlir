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
