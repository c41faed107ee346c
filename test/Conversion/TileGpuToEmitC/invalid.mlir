// RUN: gdn-opt %s --split-input-file --verify-diagnostics --convert-tilegpu-to-emitc

tile.kernel @no_layout() attributes {tilegpu.shared_bytes = 0} {
  // expected-error @below {{needs a layout for 4 warps}}
  %x = tile.iota : tensor<32xi32>
}

// -----

#one_warp = #tilegpu.layout<registers = [], lanes = [1, 2, 4, 8, 16], warps = []>
tile.kernel @other_warps() attributes {tilegpu.shared_bytes = 0} {
  // expected-error @below {{needs a layout for 4 warps}}
  %x = tile.iota : tensor<32xi32, #one_warp>
}

// -----

tile.kernel @no_offset() attributes {tilegpu.shared_bytes = 64} {
  // expected-error @below {{has no offset}}
  %buffer = tilegpu.alloc : !tilegpu.shared<tensor<16xf32>>
}

// -----

tile.kernel @span(%edges: memref<?xi64>, %n: index) attributes {tilegpu.shared_bytes = 0} {
  // expected-error @below {{cannot be written as CUDA C++}}
  %start, %length = tile.span %edges[%n] : memref<?xi64>
}
