// A new request's first tokens, on a slot and on the convolution's ring.

!x = tensor<1x?x2x16xf32>
!b = tensor<1x?x2xf32>
!a = tensor<2xf32>
!d = tensor<2x16xf32>
!s = tensor<?x2x16x16xf32>
!i = tensor<?xi32>
!c = tensor<1x?x16xf32>
!w = tensor<16x4xf32>
!pool = memref<?x?xui8>
!ring = memref<?x16x5xf32>

func.func @extend(%q: !x, %k: !x, %v: !x, %g: !x, %beta: !b, %scale: f32, %a: !a, %d: !d, %s: !s,
    %cu: !i, %pool: !pool, %slots: !i, %positions: !i, %c: !c, %w: !w, %ring: !ring)
    -> (!x, !s, !c) {
  %o, %final = gdn.extend_delta_rule #gdn.determinism<det> %q, %k, %v, %g, %beta
      pool(%pool : !pool) slots(%slots : !i) positions(%positions : !i)
      scale(%scale) a_log(%a : !a) dt_bias(%d : !d) initial_state(%s : !s) cu_seqlens(%cu : !i)
      {qk_l2norm, beta_sigmoid, allow_neg_eigval, state_v_first, lower_bound = -0.5 : f32,
       max_rollback = 2 : i32, schedule = #gdn.schedule<simd, chunk = 16, slice = 16, stages = 1>}
      : !x, !x, !x, !x, !b -> !x, !s
  %y = gdn.causal_conv1d_update #gdn.determinism<det> %c, %w pool(%ring : !ring)
      positions(%positions : !i) cu_seqlens(%cu : !i) {fresh_at_zero} : !c, !w
  return %o, %final, %y : !x, !s, !c
}
