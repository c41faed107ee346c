// RUN: gdn-opt %s --split-input-file --verify-diagnostics

func.func @f(%x: tensor<?x?x2x?xf32>) {
  // expected-error @below {{needs 'input' as [B, T, H, D], got 'tensor<?x?x2x?xf32>': D must be static and positive}}
  %y = gdn.l2norm #gdn.determinism<det> %x : tensor<?x?x2x?xf32> -> tensor<?x?x2x?xf32>
  return
}

// -----

func.func @f(%x: tensor<1x5x2x8xf32>, %dy: tensor<1x6x2x8xbf16>) {
  // expected-error @below {{needs 'd_output' as [B, T, H, D], got 'tensor<1x6x2x8xbf16>': T is 5 in 'input'}}
  %dx = gdn.l2norm_backward #gdn.determinism<det> %x, %dy : tensor<1x5x2x8xf32>, tensor<1x6x2x8xbf16>
  return
}
