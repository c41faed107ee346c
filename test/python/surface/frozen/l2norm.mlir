// The L2 norm and its backward, with and without their options.

!x = tensor<?x?x2x48xf16>
!wide = tensor<?x?x2x48xf32>

func.func @l2norm(%x: !x, %eps: f32, %dy: !wide) -> (!x, !wide, !x) {
  %plain = gdn.l2norm #gdn.determinism<nondet> %x : !x -> !x
  %y = gdn.l2norm #gdn.determinism<det> %x eps(%eps)
      {schedule = #gdn.schedule<simd, chunk = 16, slice = 32, stages = 1>} : !x -> !wide
  %dx = gdn.l2norm_backward #gdn.determinism<det> %x, %dy eps(%eps)
      {schedule = #gdn.schedule<simd, chunk = 16, slice = 48, stages = 1>} : !x, !wide
  return %plain, %y, %dx : !x, !wide, !x
}
