// RUN: gdn-opt %s --target=sm_80 --emit=tile --split-input-file | FileCheck %s
// RUN: gdn-opt %s --target=cpu --emit=tile --split-input-file -o %t

// A row that is wider than a slice gets its sums from a first kernel.
//       CHECK: tile.kernel @l2norm_sums
//       CHECK:   tile.reduce add
//       CHECK: tile.kernel @l2norm(
//   CHECK-NOT:   tile.reduce
//       CHECK: tile.launch @l2norm grid(%c2, %c3,
!x = tensor<?x?x2x600xbf16>
func.func @wide(%x: !x) -> !x {
  %y = gdn.l2norm #gdn.determinism<det> %x : !x -> !x
  return %y : !x
}

// -----

// A head's row takes one kernel, and the only buffer is the output.
//   CHECK-NOT: _sums
//       CHECK: func.func @forward
//       CHECK:   tile.require eq {{.*}} "'arg1' needs as many tokens as 'arg0'"
//       CHECK:   tile.workspace({{.*}}) : memref<?x?x4x128xbf16>
//   CHECK-NOT:   tile.workspace
//       CHECK:   tile.launch @gated_norm grid(%c4, %c1,
//  CHECK-NEXT:   return
!x = tensor<?x?x4x128xbf16>
func.func @forward(%x: !x, %z: !x, %w: tensor<128xf32>) -> !x {
  %y = gdn.gated_rms_norm #gdn.determinism<det> %x, %z, %w : !x, !x, tensor<128xf32>
  return %y : !x
}

// -----

// The weight's gradient is summed in integers. The others are not computed.
//       CHECK: tile.kernel @gated_norm_backward(
//       CHECK:   scf.for {{.*}} -> (tensor<128xi64>,
//   CHECK-NOT:   arith.truncf
//       CHECK: func.func @weight_alone
//   CHECK-NOT:   tile.workspace({{.*}}) : memref<?x?x4x128xbf16>
//       CHECK:   tile.launch @gated_norm_backward grid
//       CHECK:   tile.launch @gated_norm_backward_add
//       CHECK:   tile.launch @gated_norm_backward_round
!x = tensor<?x?x4x128xbf16>
func.func @weight_alone(%x: !x, %z: !x, %w: tensor<128xf32>, %dy: !x) -> tensor<128xf32> {
  %d:3 = gdn.gated_rms_norm_backward #gdn.determinism<det> %x, %z, %w, %dy : !x, !x, tensor<128xf32>
  return %d#2 : tensor<128xf32>
}

// -----

// With a frozen weight there is no sum.
//       CHECK: func.func @frozen
//   CHECK-NOT:   xi64>
//       CHECK:   tile.launch @gated_norm_backward grid
//  CHECK-NEXT:   return
!x = tensor<?x?x4x128xbf16>
func.func @frozen(%x: !x, %z: !x, %w: tensor<128xf32>, %dy: !x) -> (!x, !x) {
  %d:3 = gdn.gated_rms_norm_backward #gdn.determinism<det> %x, %z, %w, %dy : !x, !x, tensor<128xf32>
  return %d#0, %d#1 : !x, !x
}
