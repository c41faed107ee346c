// RUN: gdn-opt %s | gdn-opt | FileCheck %s
// RUN: gdn-opt %s --mlir-print-op-generic | gdn-opt | FileCheck %s
// RUN: gdn-opt %s --canonicalize --cse | FileCheck %s --check-prefix=KEPT

!q = tensor<?x?x2x32xbf16>
!v = tensor<?x?x4x48xbf16>
!g = tensor<?x?x4xf32>
!states = tensor<?x4x32x48xf32>
!x = tensor<?x?x8xf16>
!w = tensor<8x4xf32>

// CHECK-LABEL: func @states
//       CHECK:   gdn.recurrent_gated_delta_rule #gdn.determinism<det>
//  CHECK-SAME:     initial_state(%{{[^ ]+}} : tensor<?x4x32x48xf32>)
//  CHECK-SAME:     -> tensor<?x?x4x48xbf16>, tensor<?x4x32x48xf32>
func.func @states(%q: !q, %v: !v, %g: !g, %h: !states) -> (!v, !states) {
  %o, %last = gdn.recurrent_gated_delta_rule #gdn.determinism<det> %q, %q, %v, %g, %g
      initial_state(%h : !states) : !q, !q, !v, !g, !g -> !v, !states
  return %o, %last : !v, !states
}

// CHECK-LABEL: func @pool
//       CHECK:   gdn.recurrent_gated_delta_rule #gdn.determinism<nondet>
//  CHECK-SAME:     pool(%{{[^ ]+}} : memref<9x4x48x32xbf16>) slots(%{{[^ ]+}} : tensor<?xi64>) {state_v_first}
func.func @pool(%q: !q, %v: !v, %g: !g, %pool: memref<9x4x48x32xbf16>, %slots: tensor<?xi64>) -> !v {
  %o = gdn.recurrent_gated_delta_rule #gdn.determinism<nondet> %q, %q, %v, %g, %g
      slots(%slots : tensor<?xi64>) pool(%pool : memref<9x4x48x32xbf16>) {state_v_first}
      : !q, !q, !v, !g, !g -> !v
  return %o : !v
}

// CHECK-LABEL: func @ring
//       CHECK:   gdn.causal_conv1d_update #gdn.determinism<det>
//  CHECK-SAME:     pool(%{{[^ ]+}} : memref<?x8x7xf16>) slots(%{{[^ ]+}} : tensor<?xi32>)
//  CHECK-SAME:     positions(%{{[^ ]+}} : tensor<?xi32>) cu_seqlens(%{{[^ ]+}} : tensor<?xi32>) {silu}
func.func @ring(%x: !x, %w: !w, %pool: memref<?x8x7xf16>, %n: tensor<?xi32>) -> !x {
  %y = gdn.causal_conv1d_update #gdn.determinism<det> %x, %w pool(%pool : memref<?x8x7xf16>)
      positions(%n : tensor<?xi32>) slots(%n : tensor<?xi32>) cu_seqlens(%n : tensor<?xi32>) {silu}
      : !x, !w
  return %y : !x
}

// An op changes its pool, so it is neither dropped nor merged with its like.
// KEPT-LABEL: func @twice_and_unused
// KEPT-COUNT-2: gdn.causal_conv1d_update
// KEPT-COUNT-2: gdn.recurrent_gated_delta_rule
func.func @twice_and_unused(%x: !x, %w: !w, %past: memref<?x8x3xf16>,
                            %q: !q, %v: !v, %g: !g, %pool: memref<?x4x32x48xf32>) {
  %y = gdn.causal_conv1d_update #gdn.determinism<det> %x, %w pool(%past : memref<?x8x3xf16>) : !x, !w
  %z = gdn.causal_conv1d_update #gdn.determinism<det> %x, %w pool(%past : memref<?x8x3xf16>) : !x, !w
  %o = gdn.recurrent_gated_delta_rule #gdn.determinism<det> %q, %q, %v, %g, %g
      pool(%pool : memref<?x4x32x48xf32>) : !q, !q, !v, !g, !g -> !v
  %p = gdn.recurrent_gated_delta_rule #gdn.determinism<det> %q, %q, %v, %g, %g
      pool(%pool : memref<?x4x32x48xf32>) : !q, !q, !v, !g, !g -> !v
  return
}
