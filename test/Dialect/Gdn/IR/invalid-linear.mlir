// RUN: gdn-opt %s --split-input-file --verify-diagnostics

func.func @unknown_option(%x: tensor<2x?x8xf32>, %w: tensor<4x8xf32>) {
  // expected-error @below {{has no option "silu"}}
  %y = gdn.linear #gdn.determinism<det> %x, %w {silu}
      : tensor<2x?x8xf32>, tensor<4x8xf32> -> tensor<2x?x4xf32>
  return
}

// -----

func.func @dynamic_features(%x: tensor<2x?x?xf32>, %w: tensor<4x8xf32>) {
  // expected-error @below {{needs 'input' as [B, T, I], got 'tensor<2x?x?xf32>': I must be static and positive}}
  %y = gdn.linear #gdn.determinism<det> %x, %w
      : tensor<2x?x?xf32>, tensor<4x8xf32> -> tensor<2x?x4xf32>
  return
}

// -----

func.func @transposed_weight(%x: tensor<2x?x8xf32>, %w: tensor<8x4xf32>) {
  // expected-error @below {{needs 'weight' as [O, I], got 'tensor<8x4xf32>': I is 8 in 'input'}}
  %y = gdn.linear #gdn.determinism<det> %x, %w
      : tensor<2x?x8xf32>, tensor<8x4xf32> -> tensor<2x?x4xf32>
  return
}

// -----

func.func @wrong_bias(%x: tensor<2x?x8xf32>, %w: tensor<4x8xf32>, %b: tensor<8xf32>) {
  // expected-error @below {{needs 'bias' as [O], got 'tensor<8xf32>': O is 4 in 'weight'}}
  %y = gdn.linear #gdn.determinism<det> %x, %w bias(%b : tensor<8xf32>)
      : tensor<2x?x8xf32>, tensor<4x8xf32> -> tensor<2x?x4xf32>
  return
}

// -----

func.func @wrong_output(%x: tensor<2x?x8xf32>, %w: tensor<4x8xf32>) {
  // expected-error @below {{needs 'output' as [B, T, O], got 'tensor<3x?x4xf32>': B is 2 in 'input'}}
  %y = gdn.linear #gdn.determinism<det> %x, %w
      : tensor<2x?x8xf32>, tensor<4x8xf32> -> tensor<3x?x4xf32>
  return
}

// -----

func.func @mixed_types(%x: tensor<2x?x8xf32>, %w: tensor<4x8xbf16>) {
  // expected-error @below {{all of {input, weight, output} have same element type}}
  %y = gdn.linear #gdn.determinism<det> %x, %w
      : tensor<2x?x8xf32>, tensor<4x8xbf16> -> tensor<2x?x4xf32>
  return
}
