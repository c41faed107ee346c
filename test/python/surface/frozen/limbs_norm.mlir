// The gradient of a norm's weight, left unrounded and then rounded, beside the usual one.

!x = tensor<?x?x2x16xf32>
!w = tensor<16xf32>

func.func @limbs_norm(%x: !x, %z: !x, %w: !w, %dy: !x) -> (!w, !w) {
  %a:3 = gdn.gated_rms_norm_backward #gdn.determinism<det> %x, %z, %w, %dy {limbs} : !x, !x, !w
  %sum = gdn.round_limbs %a#2 : tensor<11x16xi64> -> !w
  %b:3 = gdn.gated_rms_norm_backward #gdn.determinism<det> %x, %z, %w, %dy : !x, !x, !w
  return %sum, %b#2 : !w, !w
}
