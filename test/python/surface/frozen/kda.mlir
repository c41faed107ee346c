// A gate for each key channel, with a lower bound, on every op that takes one.

!x = tensor<?x?x2x16xf32>
!b = tensor<?x?x2xf32>
!a = tensor<2xf32>
!d = tensor<2x16xf32>
!s = tensor<?x2x16x16xf32, #gdn.determinism<det>>

func.func @kda(%q: !x, %k: !x, %v: !x, %g: !x, %beta: !b, %a: !a, %d: !d, %do: !x)
    -> (!x, !x, !x, !d, !s, !s) {
  %chunked = gdn.chunk_gated_delta_rule #gdn.determinism<det> %q, %k, %v, %g, %beta
      a_log(%a : !a) dt_bias(%d : !d) {lower_bound = -0.5 : f32} : !x, !x, !x, !x, !b -> !x
  %stepped = gdn.recurrent_gated_delta_rule #gdn.determinism<det> %q, %k, %v, %g, %beta
      a_log(%a : !a) dt_bias(%d : !d) {lower_bound = -0.5 : f32} : !x, !x, !x, !x, !b -> !x
  %gradients:7 = gdn.gated_delta_rule_backward #gdn.determinism<det> %q, %k, %v, %g, %beta, %do
      a_log(%a : !a) dt_bias(%d : !d) {lower_bound = -0.5 : f32} : !x, !x, !x, !x, !b
  %m, %h = gdn.delta_rule_summary #gdn.determinism<det> %q, %k, %v, %g, %beta
      a_log(%a : !a) dt_bias(%d : !d) {lower_bound = -0.5 : f32} : !x, !x, !x, !x, !b -> !s, !s
  %ds = gdn.delta_rule_summary_backward #gdn.determinism<det> %q, %k, %v, %g, %beta, %do
      a_log(%a : !a) dt_bias(%d : !d) {lower_bound = -0.5 : f32} : !x, !x, !x, !x, !b -> !s
  return %chunked, %stepped, %gradients#3, %gradients#6, %h, %ds : !x, !x, !x, !d, !s, !s
}
