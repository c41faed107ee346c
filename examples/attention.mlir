// A small attention layer on a packed row, without norms or rotary positions:
// one projection to 4 heads of q and 2 each of k and v, causal attention within
// a window of 128 tokens, and the output projection.

!hidden = tensor<1x?x256xbf16>
!mixed = tensor<1x?x512xbf16>
!mixed_heads = tensor<1x?x8x64xbf16>
!q = tensor<1x?x4x64xbf16>
!kv = tensor<1x?x2x64xbf16>

func.func @attention_layer(
    %x: !hidden {tile.name = "x"},
    %qkv_weight: tensor<512x256xbf16> {tile.name = "qkv_weight"},
    %out_weight: tensor<256x256xbf16> {tile.name = "out_weight"},
    %cu_seqlens: tensor<?xi32> {tile.name = "cu_seqlens"})
    -> (!hidden {tile.name = "y"}) {
  %qkv = gdn.linear #gdn.determinism<det> %x, %qkv_weight
      : !hidden, tensor<512x256xbf16> -> !mixed

  %c1 = arith.constant 1 : index
  %tokens = tensor.dim %qkv, %c1 : !mixed
  %heads = tensor.expand_shape %qkv [[0], [1], [2, 3]] output_shape [1, %tokens, 8, 64] : !mixed into !mixed_heads
  %q = tensor.extract_slice %heads[0, 0, 0, 0] [1, %tokens, 4, 64] [1, 1, 1, 1] : !mixed_heads to !q
  %k = tensor.extract_slice %heads[0, 0, 4, 0] [1, %tokens, 2, 64] [1, 1, 1, 1] : !mixed_heads to !kv
  %v = tensor.extract_slice %heads[0, 0, 6, 0] [1, %tokens, 2, 64] [1, 1, 1, 1] : !mixed_heads to !kv

  %o = gdn.attention #gdn.determinism<det> #gdn.mask<causal, window = 128> %q, %k, %v
      cu_seqlens(%cu_seqlens : tensor<?xi32>) : !q, !kv, !kv -> !q

  %merged = tensor.collapse_shape %o [[0], [1], [2, 3]] : !q into !hidden
  %y = gdn.linear #gdn.determinism<det> %merged, %out_weight
      : !hidden, tensor<256x256xbf16> -> !hidden
  return %y : !hidden
}
