// What `nondet` does that `det` may not.
// RUN: gdn-opt %s --target=sm_80 --emit=tile --split-input-file \
// RUN:   | FileCheck %s --implicit-check-not=tile.kernel

// Leaves go straight into five rows of totals, whatever the batch.
//         CHECK: tile.kernel @conv_backward_clear({{.*}}nondet
//         CHECK: tile.kernel @conv_backward({{.*}}nondet
// CHECK-COUNT-5:   tile.atomic_add {{.*}} -> memref<5x64xf32>
//         CHECK: tile.kernel @conv_backward_round({{.*}}nondet
//     CHECK-NOT:   xi64>
//   CHECK-LABEL: func.func @atomics
//     CHECK-NOT:   tile.workspace{{.*}}?
!x = tensor<?x?x64xbf16>
!w = tensor<64x4xbf16>
!b = tensor<64xf32>
func.func @atomics(%x: !x, %w: !w, %dy: !x, %b: !b) -> (!w, !b) {
  %d:3 = gdn.causal_conv1d_backward #gdn.determinism<nondet> %x, %w, %dy bias(%b : !b) : !x, !w
  return %d#1, %d#2 : !w, !b
}

// -----

// Limbs have one shape in both modes.
//       CHECK: tile.kernel @conv_backward_clear(
//       CHECK: tile.kernel @conv_backward(
//       CHECK: tile.kernel @conv_backward_round(
// CHECK-COUNT-11: tile.store {{.*}} -> memref<11x64x4xi64>
// CHECK-LABEL: func.func @limbs
!x = tensor<?x?x64xbf16>
!w = tensor<64x4xbf16>
func.func @limbs(%x: !x, %w: !w, %dy: !x) -> tensor<11x64x4xi64> {
  %d:2 = gdn.causal_conv1d_backward #gdn.determinism<nondet> %x, %w, %dy {limbs} : !x, !w
  return %d#1 : tensor<11x64x4xi64>
}
