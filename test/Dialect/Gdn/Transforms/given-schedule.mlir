// RUN: gdn-opt %s --gdn-select-schedule=target=sm_80 --split-input-file --verify-diagnostics | FileCheck %s

!x = tensor<1x?x64xf32>
// CHECK: #gdn.schedule<mma, chunk = 16, slice = 32, stages = 3>
func.func @kept(%x: !x, %w: tensor<64x4xf32>) {
  %y = gdn.causal_conv1d #gdn.determinism<det> %x, %w
      {schedule = #gdn.schedule<mma, chunk = 16, slice = 32, stages = 3>} : !x, tensor<64x4xf32> -> !x
  return
}

// -----

!x = tensor<1x?x64xf32>
func.func @other_family(%x: !x, %w: tensor<64x4xf32>) {
  // expected-error @below {{has a schedule of the family 'simd', but sm_80 runs 'mma'}}
  %y = gdn.causal_conv1d #gdn.determinism<det> %x, %w
      {schedule = #gdn.schedule<simd, chunk = 16, slice = 32, stages = 1>} : !x, tensor<64x4xf32> -> !x
  return
}

// -----

!q = tensor<1x?x1x64xf32>
!g = tensor<1x?x1xf32>
func.func @wide_slice(%q: !q, %g: !g) {
  // expected-error @below {{needs a 'slice' of at most 256, got 512}}
  %o = gdn.chunk_gated_delta_rule #gdn.determinism<det> %q, %q, %q, %g, %g
      {schedule = #gdn.schedule<mma, chunk = 16, slice = 512, stages = 1>} : !q, !q, !q, !g, !g -> !q
  return
}
