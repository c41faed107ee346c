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

// -----

!x = tensor<?x?x2x8xf32>
func.func @f(%x: !x, %z: tensor<?x?x1x8xf32>, %w: tensor<8xf32>) {
  // expected-error @below {{needs 'gate' as [B, T, H, D], got 'tensor<?x?x1x8xf32>': H is 2 in 'input'}}
  %y = gdn.gated_rms_norm #gdn.determinism<det> %x, %z, %w : !x, tensor<?x?x1x8xf32>, tensor<8xf32>
  return
}

// -----

!x = tensor<?x?x2x8xf32>
func.func @f(%x: !x, %w: tensor<16xf32>) {
  // expected-error @below {{needs 'weight' as [D], got 'tensor<16xf32>': D is 8 in 'input'}}
  %d:3 = gdn.gated_rms_norm_backward #gdn.determinism<det> %x, %x, %w, %x : !x, !x, tensor<16xf32>
  return
}

// -----

!x = tensor<?x?x2x8xf32>
func.func @f(%x: !x, %w: tensor<8xf32>) {
  // expected-error @below {{has no option "silu"}}
  %y = gdn.gated_rms_norm #gdn.determinism<det> %x, %x, %w {silu} : !x, !x, tensor<8xf32>
  return
}
