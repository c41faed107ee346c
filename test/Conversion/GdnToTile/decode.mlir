// RUN: gdn-opt %s --target=sm_80 --emit=tile --split-input-file | FileCheck %s
// RUN: gdn-opt %s --target=cpu --emit=tile --split-input-file -o %t

// Without the premise on slots, the determinism verifier refuses the example.
// RUN: gdn-opt %examples/qwen35_decode.mlir --target=cpu --emit=tile \
// RUN:   | not gdn-opt --pass-pipeline='builtin.module(tile.kernel(tile-expand-spans), tile-verify-determinism)' 2>&1 \
// RUN:   | FileCheck %s --check-prefix=PREMISE
// PREMISE: may store to one element of argument {{[0-9]+}} ('conv_pool') of @conv_update
// PREMISE: may store to one element of argument {{[0-9]+}} ('state_pool') of @delta_rule_recurrent

// The state is read before the walk and written after it, once each, and only
// the output is narrowed. The first token is fetched before the state is used.
// CHECK-LABEL: tile.kernel @delta_rule_recurrent
//       CHECK:   %[[SLOT:.+]] = tile.pool_slot
//       CHECK:   %[[FIRST:.+]] = tile.load %[[POOL:.+]][%[[SLOT]], {{.*}} -> tensor<32x64xf32>
//   CHECK-NOT:   %[[FIRST]]{{[ ,]}}
// CHECK-COUNT-2: tile.load
//   CHECK-NOT:   %[[FIRST]]{{[ ,]}}
//       CHECK:   memref.load
//       CHECK:   arith.mulf %[[FIRST]],
//       CHECK:   %[[LAST:.+]] = scf.for %{{.+}} = %c1 to
//   CHECK-NOT:     {{tile.dot|arith.truncf|48xf32, strided}}
//       CHECK:     arith.truncf %{{.+}} : tensor<32xf32> to tensor<32xf16>
//  CHECK-NEXT:     tile.store
//  CHECK-NEXT:     scf.yield
//       CHECK:   tile.store %[[LAST]], %[[POOL]][%[[SLOT]],
//       CHECK: func.func @pool({{.*}}%[[STATES:[^:]+]]: memref<?x3x80x48xf32, strided<[?, ?, ?, 1]>> {tile.in_place}, %[[SLOTS:[^:]+]]:
//       CHECK:   tile.require eq {{.*}} "'arg4' needs one entry for each sequence"
//       CHECK:   %[[SIZE:.+]] = memref.dim %[[STATES]]
//       CHECK:   tile.require_slots %[[SLOTS]], %[[SIZE]]
!q = tensor<?x?x1x48xf16>
!v = tensor<?x?x3x80xf16>
!g = tensor<?x?x3xf32>
!pool = memref<?x3x80x48xf32>
func.func @pool(%q: !q, %v: !v, %g: !g, %pool: !pool, %slots: tensor<?xi64>) -> !v {
  %o = gdn.recurrent_gated_delta_rule #gdn.determinism<det> %q, %q, %v, %g, %g
      pool(%pool : !pool) slots(%slots : tensor<?xi64>) {state_v_first} : !q, !q, !v, !g, !g -> !v
  return %o : !v
}

// -----

// One launch convolves and updates the ring. Without slots, the pool has a
// state for each sequence.
// CHECK-LABEL: tile.kernel @conv_update
//   CHECK-NOT:   tile.pool_slot
//       CHECK: func.func @ring({{.*}} {tile.in_place}, %[[POSITIONS:[^:]+]]:
//       CHECK:   tile.require eq {{.*}} "'arg3' needs one entry for each sequence"
//       CHECK:   tile.require eq {{.*}} "'arg2' needs one state for each sequence of 'arg0'"
//       CHECK:   tile.require_nonnegative %[[POSITIONS]]
//       CHECK:   tile.launch @conv_update
//  CHECK-NEXT:   return
!x = tensor<?x?x5000xbf16>
!w = tensor<5000x8xf32>
!pool = memref<?x5000x9xbf16>
func.func @ring(%x: !x, %w: !w, %pool: !pool, %positions: tensor<?xi32>) -> !x {
  %y = gdn.causal_conv1d_update #gdn.determinism<det> %x, %w
      pool(%pool : !pool) positions(%positions : tensor<?xi32>) : !x, !w
  return %y : !x
}
