// The token mixer of a Qwen3.5-0.8B linear-attention layer: a causal
// convolution with SiLU, a split into q, k and v of 16 heads of 128 each, and
// the gated delta rule with the L2 norm, the gate and beta's sigmoid fused.

!flat = tensor<1x?x2048xbf16>
!heads = tensor<1x?x16x128xbf16>
!mixed = tensor<1x?x6144xbf16>
!per_head = tensor<1x?x16xbf16>
!state = tensor<?x16x128x128xf32>

func.func @qwen35_mixer(
    %x: !mixed {tile.name = "x"},
    %weight: tensor<6144x4xbf16> {tile.name = "conv_weight"},
    %a: !per_head {tile.name = "a"},
    %b: !per_head {tile.name = "b"},
    %a_log: tensor<16xf32> {tile.name = "A_log"},
    %dt_bias: tensor<16xf32> {tile.name = "dt_bias"},
    %cu_seqlens: tensor<?xi32> {tile.name = "cu_seqlens"})
    -> (!heads {tile.name = "o"}, !state {tile.name = "final_state"}) {
  %y = gdn.causal_conv1d #gdn.determinism<det> %x, %weight
      cu_seqlens(%cu_seqlens : tensor<?xi32>) {silu}
      : !mixed, tensor<6144x4xbf16> -> !mixed

  %c1 = arith.constant 1 : index
  %tokens = tensor.dim %y, %c1 : !mixed
  %q_flat = tensor.extract_slice %y[0, 0, 0] [1, %tokens, 2048] [1, 1, 1] : !mixed to !flat
  %k_flat = tensor.extract_slice %y[0, 0, 2048] [1, %tokens, 2048] [1, 1, 1] : !mixed to !flat
  %v_flat = tensor.extract_slice %y[0, 0, 4096] [1, %tokens, 2048] [1, 1, 1] : !mixed to !flat
  %q = tensor.expand_shape %q_flat [[0], [1], [2, 3]] output_shape [1, %tokens, 16, 128] : !flat into !heads
  %k = tensor.expand_shape %k_flat [[0], [1], [2, 3]] output_shape [1, %tokens, 16, 128] : !flat into !heads
  %v = tensor.expand_shape %v_flat [[0], [1], [2, 3]] output_shape [1, %tokens, 16, 128] : !flat into !heads

  %o, %final_state = gdn.chunk_gated_delta_rule #gdn.determinism<det> %q, %k, %v, %a, %b
      a_log(%a_log : tensor<16xf32>) dt_bias(%dt_bias : tensor<16xf32>)
      cu_seqlens(%cu_seqlens : tensor<?xi32>) {qk_l2norm, beta_sigmoid}
      : !heads, !heads, !heads, !per_head, !per_head -> !heads, !state
  return %o, %final_state : !heads, !state
}
