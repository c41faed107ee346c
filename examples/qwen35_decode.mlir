// A decode step of a Qwen3.5-0.8B linear-attention layer: qwen35_mixer.mlir for
// a batch of requests whose states last from call to call. Request `n` owns the
// row `slots[n]` of both pools, and a slot of -1 pads the batch.

!flat = tensor<?x?x2048xbf16>
!heads = tensor<?x?x16x128xbf16>
!mixed = tensor<?x?x6144xbf16>
!per_head = tensor<?x?x16xbf16>
!conv_pool = memref<?x6144x3xbf16>
!state_pool = memref<?x16x128x128xf32>

func.func @qwen35_decode(
    %x: !mixed {tile.name = "x"},
    %weight: tensor<6144x4xbf16> {tile.name = "conv_weight"},
    %a: !per_head {tile.name = "a"},
    %b: !per_head {tile.name = "b"},
    %a_log: tensor<16xf32> {tile.name = "A_log"},
    %dt_bias: tensor<16xf32> {tile.name = "dt_bias"},
    %conv_pool: !conv_pool {tile.name = "conv_pool"},
    %state_pool: !state_pool {tile.name = "state_pool"},
    %slots: tensor<?xi32> {tile.name = "slots"})
    -> (!heads {tile.name = "o"}) {
  %y = gdn.causal_conv1d_update #gdn.determinism<det> %x, %weight
      pool(%conv_pool : !conv_pool) slots(%slots : tensor<?xi32>) {silu}
      : !mixed, tensor<6144x4xbf16>

  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = tensor.dim %y, %c0 : !mixed
  %t = tensor.dim %y, %c1 : !mixed
  %q_flat = tensor.extract_slice %y[0, 0, 0] [%n, %t, 2048] [1, 1, 1] : !mixed to !flat
  %k_flat = tensor.extract_slice %y[0, 0, 2048] [%n, %t, 2048] [1, 1, 1] : !mixed to !flat
  %v_flat = tensor.extract_slice %y[0, 0, 4096] [%n, %t, 2048] [1, 1, 1] : !mixed to !flat
  %q = tensor.expand_shape %q_flat [[0], [1], [2, 3]] output_shape [%n, %t, 16, 128] : !flat into !heads
  %k = tensor.expand_shape %k_flat [[0], [1], [2, 3]] output_shape [%n, %t, 16, 128] : !flat into !heads
  %v = tensor.expand_shape %v_flat [[0], [1], [2, 3]] output_shape [%n, %t, 16, 128] : !flat into !heads

  %o = gdn.recurrent_gated_delta_rule #gdn.determinism<det> %q, %k, %v, %a, %b
      a_log(%a_log : tensor<16xf32>) dt_bias(%dt_bias : tensor<16xf32>)
      pool(%state_pool : !state_pool) slots(%slots : tensor<?xi32>) {qk_l2norm, beta_sigmoid}
      : !heads, !heads, !heads, !per_head, !per_head -> !heads
  return %o : !heads
}
