// RUN: gdn-opt %s --split-input-file --verify-diagnostics \
// RUN:   --pass-pipeline='builtin.module(tile.kernel(tilegpu-plan-shared-memory))'

!buffer = !tilegpu.shared<tensor<16xf32>>
tile.kernel @chosen(%n: index) {
  %a = tilegpu.alloc : !buffer
  %b = tilegpu.alloc : !buffer
  %same = arith.cmpi eq, %n, %n : index
  // expected-error @below {{needs buffers that come straight from tilegpu.alloc or .slot}}
  %c = arith.select %same, %a, %b : !buffer
}
