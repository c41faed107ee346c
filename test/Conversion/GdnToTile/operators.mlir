// RUN: gdn-opt %s --target=sm_80 --emit=tile --split-input-file | FileCheck %s

// A batch needs no check of boundaries, and its length may bound the walk.
// The two f16 operands are scaled by rows, and heads are padded to 64 and 128.
// CHECK-NOT: check_boundaries
//     CHECK: tile.kernel @delta_rule_scan({{.*}}index {tile.own_length}
//     CHECK:   scf.for {{.*}} -> (tensor<128x64xf32>)
// CHECK-COUNT-2: tile.reduce max
!q = tensor<?x?x1x48xf16>
!v = tensor<?x?x3x80xf16>
!g = tensor<?x?x3xf32>
func.func @half(%q: !q, %v: !v, %g: !g) -> !v {
  %o = gdn.chunk_gated_delta_rule #gdn.determinism<det> %q, %q, %v, %g, %g : !q, !q, !v, !g, !g -> !v
  return %o : !v
}

// -----

// f32 input is never narrowed, to TF32 either.
// CHECK: tile.kernel @delta_rule_prepare
// CHECK-NOT: {{arith.truncf|tf32}}
// CHECK: func.func @single
!q = tensor<?x?x1x32xf32>
!g = tensor<?x?x1xf32>
func.func @single(%q: !q, %g: !g) -> !q {
  %o = gdn.chunk_gated_delta_rule #gdn.determinism<det> %q, %q, %q, %g, %g : !q, !q, !q, !g, !g -> !q
  return %o : !q
}

// -----

// CHECK: tile.kernel @conv({{.*}}strided<[?, ?, ?]>> {tile.alignment = 4 : i64}{{.*}}nondet
// CHECK: tile.kernel @conv_1(
// CHECK-NOT: nondet
// CHECK: tile.kernel @conv_state(
// CHECK: func.func @two_convolutions
// CHECK:   tile.require eq {{.*}} "'arg2' needs one state for each sequence of 'arg0'"
!x = tensor<?x?x64xf32>
!w = tensor<64x4xf32>
!state = tensor<?x64x3xf32>
func.func @two_convolutions(%x: !x {tile.strided}, %w: !w, %past: !state) -> (!x, !state) {
  %y = gdn.causal_conv1d #gdn.determinism<nondet> %x, %w : !x, !w -> !x
  %z, %last = gdn.causal_conv1d #gdn.determinism<det> %y, %w initial_state(%past : !state) : !x, !w -> !x, !state
  return %z, %last : !x, !state
}
