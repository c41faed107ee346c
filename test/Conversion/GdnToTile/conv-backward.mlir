// Only the gradients that have a use are computed.
// RUN: gdn-opt %s --target=sm_80 --emit=tile --split-input-file \
// RUN:   | FileCheck %s --implicit-check-not=tile.kernel --implicit-check-not=tile.atomic_add

// One pass gives dx and five leaves, which are then added as integers. Floats
// are added there only to find a short leaf again.
//         CHECK: tile.kernel @conv_backward(
//         CHECK:   scf.for
// CHECK-COUNT-4:     tile.store {{.*}} tensor<64xbf16>
// CHECK-COUNT-5:   tile.store {{.*}} -> memref<?x5x64xf32>
//         CHECK: tile.kernel @conv_backward_add(
//     CHECK-NOT:   {{(arith.addf|math.fma) [%#_, a-z0-9]+ : }}
//         CHECK: tile.kernel @conv_backward_round(
//     CHECK-NOT:   {{arith.addf|math.fma}}
//         CHECK: tile.kernel @conv_backward_state(
//   CHECK-LABEL: func.func @everything
!x = tensor<?x?x64xbf16>
!w = tensor<64x4xbf16>
!b = tensor<64xf32>
!s = tensor<?x64x3xbf16>
func.func @everything(%x: !x, %w: !w, %dy: !x, %b: !b, %s: !s, %ds: !s) -> (!x, !w, !b, !s) {
  %d:4 = gdn.causal_conv1d_backward #gdn.determinism<det> %x, %w, %dy
      bias(%b : !b) initial_state(%s : !s) d_final_state(%ds : !s) {silu} : !x, !w
  return %d#0, %d#1, %d#2, %d#3 : !x, !w, !b, !s
}

// -----

// With no activation dx does not depend on x, so the loop carries dy alone.
//         CHECK: tile.kernel @conv_backward(
//         CHECK:   scf.for {{.*}} -> (tensor<64xf32>, tensor<64xf32>, tensor<64xf32>) {
// CHECK-COUNT-4:     tile.load
//     CHECK-NOT:     tile.load
//   CHECK-LABEL: func.func @frozen_filter
//         CHECK:   tile.workspace
//     CHECK-NOT:   tile.workspace
!x = tensor<?x?x64xf32>
!w = tensor<64x4xf32>
func.func @frozen_filter(%x: !x, %w: !w, %dy: !x) -> !x {
  %d:2 = gdn.causal_conv1d_backward #gdn.determinism<det> %x, %w, %dy : !x, !w
  return %d#0 : !x
}

// -----

//       CHECK: tile.kernel @conv_backward(
//   CHECK-NOT:   math.fma
//       CHECK:   tile.store {{.*}} -> memref<?x1x64xf32>
//   CHECK-NOT:   tile.store
//       CHECK: tile.kernel @conv_backward_add(
//       CHECK: tile.kernel @conv_backward_round(
// CHECK-LABEL: func.func @bias_alone
!x = tensor<?x?x64xf32>
!w = tensor<64x4xf32>
!b = tensor<64xf32>
func.func @bias_alone(%x: !x, %w: !w, %dy: !x, %b: !b) -> !b {
  %d:3 = gdn.causal_conv1d_backward #gdn.determinism<det> %x, %w, %dy bias(%b : !b) : !x, !w
  return %d#2 : !b
}

// -----

//       CHECK: tile.kernel @conv_backward_state(
// CHECK-LABEL: func.func @state_alone
!x = tensor<?x?x64xf32>
!w = tensor<64x4xf32>
!s = tensor<?x64x8xf32>
func.func @state_alone(%x: !x, %w: !w, %dy: !x, %s: !s) -> !s {
  %d:3 = gdn.causal_conv1d_backward #gdn.determinism<det> %x, %w, %dy initial_state(%s : !s) : !x, !w
  return %d#2 : !s
}
