// RUN: gdn-opt %s --split-input-file --verify-diagnostics \
// RUN:   --pass-pipeline='builtin.module(tile.kernel(convert-tile-to-tilegpu))'

tile.kernel @encoded() {
  // expected-error @below {{which is no tile}}
  %x = tile.iota : tensor<32xi32, "mine">
}

// -----

tile.kernel @converted() {
  // expected-error @below {{is not among the ops that a kernel may hold}}
  %buffer = tilegpu.alloc : !tilegpu.shared<tensor<16xf32>>
}
