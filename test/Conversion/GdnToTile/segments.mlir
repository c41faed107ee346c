// The stages over segments, and the proof that they are deterministic.
// RUN: gdn-opt %s --target=sm_80 --emit=tile --split-input-file \
// RUN:   | FileCheck %s --implicit-check-not=tile.kernel
// RUN: gdn-opt %s --target=sm_86 --emit=cuda --split-input-file -o %t

//       CHECK: tile.kernel @check_boundaries(
//       CHECK: tile.kernel @delta_rule_prepare(
//       CHECK: tile.kernel @delta_rule_summary(
//       CHECK:   tile.find_piece {{.*}} size 4096
//       CHECK: tile.kernel @delta_rule_fold(
//       CHECK: tile.kernel @delta_rule_scan(
//       CHECK:   tile.find_piece {{.*}} size 4096
// CHECK-LABEL: func.func @forward
// The cuts take memory by the tokens, however many sequences there are.
//       CHECK:   %[[T:.*]] = memref.dim %arg0, %c1
//       CHECK:   %[[FULL:.*]] = arith.divsi %[[T]], %c4096
//       CHECK:   %[[SLOTS:.*]] = arith.muli %[[FULL]],
//       CHECK:   tile.workspace({{.*}}%[[SLOTS]]) : memref<{{.}}x?x2x64x128xf32>
//       CHECK:   tile.workspace({{.*}}%[[SLOTS]]) : memref<{{.}}x?x2x64x64xf32>
!k = tensor<1x?x1x64xbf16>
!v = tensor<1x?x2x128xbf16>
!g = tensor<1x?x2xf32>
func.func @forward(%k: !k, %v: !v, %g: !g, %cu: tensor<?xi32>) -> !v {
  %o = gdn.chunk_gated_delta_rule #gdn.determinism<det, segment = 4096> %k, %k, %v, %g, %g
      cu_seqlens(%cu : tensor<?xi32>) : !k, !k, !v, !g, !g -> !v
  return %o : !v
}

// -----

//       CHECK: tile.kernel @delta_rule_prepare(
//       CHECK: tile.kernel @delta_rule_summary(
//       CHECK: tile.kernel @delta_rule_fold(
//       CHECK: tile.kernel @delta_rule_summary_back(
//       CHECK: tile.kernel @delta_rule_fold_back(
//       CHECK: tile.kernel @delta_rule_walks(
//       CHECK: tile.kernel @delta_rule_gradients(
// CHECK-LABEL: func.func @backward
!x = tensor<?x?x2x32xbf16>
!g = tensor<?x?x2xf32>
func.func @backward(%x: !x, %g: !g) -> !x {
  %d:5 = gdn.gated_delta_rule_backward #gdn.determinism<det, segment = 128>
      %x, %x, %x, %g, %g, %x : !x, !x, !x, !g, !g
  return %d#1 : !x
}

// -----

// The states at both kinds of end fit the smallest shared memory.
//       CHECK: tile.kernel @delta_rule_prepare(
// CHECK-COUNT-6: tile.kernel
// CHECK-LABEL: func.func @with_states
!x = tensor<?x?x2x128xbf16>
!g = tensor<?x?x2xf32>
!s = tensor<?x2x128x128xf32>
func.func @with_states(%x: !x, %g: !g, %s: !s) -> (!x, !s) {
  %d:6 = gdn.gated_delta_rule_backward #gdn.determinism<det, segment = 4096>
      %x, %x, %x, %g, %g, %x initial_state(%s : !s) d_final_state(%s : !s) : !x, !x, !x, !g, !g
  return %d#1, %d#5 : !x, !s
}

// -----

// Each row of the batch is a segment of one document. What passes between the
// stages keeps its mode through the views.
//       CHECK: tile.kernel @delta_rule_prepare(
//       CHECK: tile.kernel @delta_rule_summary(
//       CHECK: tile.kernel @delta_rule_fold(
//       CHECK: tile.kernel @delta_rule_prepare_1(
//       CHECK: tile.kernel @delta_rule_scan(
// CHECK-LABEL: func.func @in_stages
#det = #gdn.determinism<det>
!x = tensor<4x64x2x32xbf16>
!g = tensor<4x64x2xf32>
!s = tensor<4x2x32x32xf32, #det>
!row = tensor<1x4x2x32x32xf32, #det>
func.func @in_stages(%x: !x, %g: !g) -> !x {
  %m, %h = gdn.delta_rule_summary #det %x, %x, %x, %g, %g : !x, !x, !x, !g, !g -> !s, !s
  %ms = tensor.expand_shape %m [[0, 1], [2], [3], [4]] output_shape [1, 4, 2, 32, 32] : !s into !row
  %hs = tensor.expand_shape %h [[0, 1], [2], [3], [4]] output_shape [1, 4, 2, 32, 32] : !s into !row
  %folded = gdn.delta_rule_fold #det %hs, %ms : !row, !row
  %s = tensor.collapse_shape %folded [[0, 1], [2], [3], [4]] : !row into !s
  %o = gdn.chunk_gated_delta_rule #det %x, %x, %x, %g, %g initial_state(%s : !s)
      : !x, !x, !x, !g, !g -> !x
  return %o : !x
}
