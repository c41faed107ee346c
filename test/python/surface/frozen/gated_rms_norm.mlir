// The gated norm and its backward, with and without their options.

!x = tensor<?x?x2x48xf16>
!w = tensor<48xf32>

func.func @gated_rms_norm(%x: !x, %z: !x, %w: !w, %eps: f32, %dy: !x) -> (!x, !x, !x, !x, !w) {
  %plain = gdn.gated_rms_norm #gdn.determinism<nondet> %x, %z, %w : !x, !x, !w
  %y = gdn.gated_rms_norm #gdn.determinism<det> %x, %z, %w eps(%eps)
      {sigmoid, schedule = #gdn.schedule<simd, chunk = 32, slice = 48, stages = 1>} : !x, !x, !w
  %dx, %dz, %dw = gdn.gated_rms_norm_backward #gdn.determinism<det> %x, %z, %w, %dy eps(%eps)
      {sigmoid, schedule = #gdn.schedule<simd, chunk = 32, slice = 16, stages = 1>} : !x, !x, !w
  return %plain, %y, %dx, %dz, %dw : !x, !x, !x, !x, !w
}
