// RUN: gdn-opt %s --split-input-file --verify-diagnostics

func.func @misspelt_option(%x: tensor<2x?x8xf32>, %w: tensor<8x4xf32>) {
  // expected-error @below {{has no option "sliu"}}
  %o = gdn.causal_conv1d #gdn.determinism<det> %x, %w {sliu}
      : tensor<2x?x8xf32>, tensor<8x4xf32> -> tensor<2x?x8xf32>
  return
}

// -----

func.func @dynamic_channels(%x: tensor<2x?x?xf32>, %w: tensor<8x4xf32>) {
  // expected-error @below {{needs 'input' as [B, T, D], got 'tensor<2x?x?xf32>': D must be static and positive}}
  %o = gdn.causal_conv1d #gdn.determinism<det> %x, %w
      : tensor<2x?x?xf32>, tensor<8x4xf32> -> tensor<2x?x?xf32>
  return
}

// -----

func.func @no_channels(%x: tensor<2x?x0xf32>, %w: tensor<0x4xf32>) {
  // expected-error @below {{D must be static and positive}}
  %o = gdn.causal_conv1d #gdn.determinism<det> %x, %w
      : tensor<2x?x0xf32>, tensor<0x4xf32> -> tensor<2x?x0xf32>
  return
}

// -----

func.func @transposed_weight(%x: tensor<2x?x8xf32>, %w: tensor<4x8xf32>) {
  // expected-error @below {{needs 'weight' as [D, W], got 'tensor<4x8xf32>': D is 8 in 'input'}}
  %o = gdn.causal_conv1d #gdn.determinism<det> %x, %w
      : tensor<2x?x8xf32>, tensor<4x8xf32> -> tensor<2x?x8xf32>
  return
}

// -----

func.func @short_bias(%x: tensor<2x?x8xf32>, %w: tensor<8x4xf32>, %bias: tensor<4xf32>) {
  // expected-error @below {{needs 'bias' as [D], got 'tensor<4xf32>': D is 8 in 'input'}}
  %o = gdn.causal_conv1d #gdn.determinism<det> %x, %w bias(%bias : tensor<4xf32>)
      : tensor<2x?x8xf32>, tensor<8x4xf32> -> tensor<2x?x8xf32>
  return
}

// -----

func.func @narrow_filter(%x: tensor<2x?x8xf32>, %w: tensor<8x1xf32>) {
  // expected-error @below {{needs a filter width from 2 to 8, got 1}}
  %o = gdn.causal_conv1d #gdn.determinism<det> %x, %w
      : tensor<2x?x8xf32>, tensor<8x1xf32> -> tensor<2x?x8xf32>
  return
}

// -----

func.func @wide_filter(%x: tensor<2x?x8xf32>, %w: tensor<8x9xf32>) {
  // expected-error @below {{needs a filter width from 2 to 8, got 9}}
  %o = gdn.causal_conv1d #gdn.determinism<det> %x, %w
      : tensor<2x?x8xf32>, tensor<8x9xf32> -> tensor<2x?x8xf32>
  return
}

// -----

func.func @packed_batch(%x: tensor<2x?x8xf32>, %w: tensor<8x4xf32>, %cu_seqlens: tensor<?xi32>) {
  // expected-error @below {{needs a batch of 1 with 'cu_seqlens', but 'input' has 2}}
  %o = gdn.causal_conv1d #gdn.determinism<det> %x, %w cu_seqlens(%cu_seqlens : tensor<?xi32>)
      : tensor<2x?x8xf32>, tensor<8x4xf32> -> tensor<2x?x8xf32>
  return
}

// -----

func.func @no_boundaries(%x: tensor<1x?x8xf32>, %w: tensor<8x4xf32>, %cu_seqlens: tensor<0xi32>) {
  // expected-error @below {{needs at least one entry in 'cu_seqlens'}}
  %o = gdn.causal_conv1d #gdn.determinism<det> %x, %w cu_seqlens(%cu_seqlens : tensor<0xi32>)
      : tensor<1x?x8xf32>, tensor<8x4xf32> -> tensor<1x?x8xf32>
  return
}

// -----

func.func @float_boundaries(%x: tensor<1x?x8xf32>, %w: tensor<8x4xf32>, %cu_seqlens: tensor<?xf32>) {
  // expected-error @below {{must be 1D tensor of 32-bit signless integer or 64-bit}}
  %o = gdn.causal_conv1d #gdn.determinism<det> %x, %w cu_seqlens(%cu_seqlens : tensor<?xf32>)
      : tensor<1x?x8xf32>, tensor<8x4xf32> -> tensor<1x?x8xf32>
  return
}

// -----

func.func @states_of_another_batch(%x: tensor<2x?x8xf32>, %w: tensor<8x4xf32>, %initial_state: tensor<3x8x3xf32>) {
  // expected-error @below {{needs 'initial_state' as [N, D, S], got 'tensor<3x8x3xf32>': N is 2 in 'input'}}
  %o = gdn.causal_conv1d #gdn.determinism<det> %x, %w initial_state(%initial_state : tensor<3x8x3xf32>)
      : tensor<2x?x8xf32>, tensor<8x4xf32> -> tensor<2x?x8xf32>
  return
}

// -----

func.func @a_state_for_each_boundary(%x: tensor<1x?x8xf32>, %w: tensor<8x4xf32>, %cu_seqlens: tensor<4xi32>) {
  // expected-error @below {{needs 'final_state' as [N, D, S], got 'tensor<4x8x3xf32>': N is 3 in 'cu_seqlens'}}
  %o, %state = gdn.causal_conv1d #gdn.determinism<det> %x, %w cu_seqlens(%cu_seqlens : tensor<4xi32>)
      : tensor<1x?x8xf32>, tensor<8x4xf32> -> tensor<1x?x8xf32>, tensor<4x8x3xf32>
  return
}

// -----

func.func @states_differ(%x: tensor<2x?x8xf32>, %w: tensor<8x4xf32>, %initial_state: tensor<2x8x3xf32>) {
  // expected-error @below {{S is 3 in 'initial_state'}}
  %o, %state = gdn.causal_conv1d #gdn.determinism<det> %x, %w initial_state(%initial_state : tensor<2x8x3xf32>)
      : tensor<2x?x8xf32>, tensor<8x4xf32> -> tensor<2x?x8xf32>, tensor<2x8x4xf32>
  return
}

// -----

func.func @short_state(%x: tensor<2x?x8xf32>, %w: tensor<8x4xf32>, %initial_state: tensor<2x8x2xf32>) {
  // expected-error @below {{needs 'initial_state' to hold from 3 to 64 tokens, got 2}}
  %o = gdn.causal_conv1d #gdn.determinism<det> %x, %w initial_state(%initial_state : tensor<2x8x2xf32>)
      : tensor<2x?x8xf32>, tensor<8x4xf32> -> tensor<2x?x8xf32>
  return
}

// -----

func.func @long_state(%x: tensor<2x?x8xf32>, %w: tensor<8x4xf32>) {
  // expected-error @below {{needs 'final_state' to hold from 3 to 64 tokens, got 65}}
  %o, %state = gdn.causal_conv1d #gdn.determinism<det> %x, %w
      : tensor<2x?x8xf32>, tensor<8x4xf32> -> tensor<2x?x8xf32>, tensor<2x8x65xf32>
  return
}

// -----

func.func @output_type(%x: tensor<2x?x8xf32>, %w: tensor<8x4xf32>) {
  // expected-error @below {{all of {input, output} have same type}}
  %o = gdn.causal_conv1d #gdn.determinism<det> %x, %w
      : tensor<2x?x8xf32>, tensor<8x4xf32> -> tensor<2x?x8xf16>
  return
}

// -----

func.func @doubles(%x: tensor<2x?x8xf64>, %w: tensor<8x4xf32>) {
  // expected-error @below {{operand #0 must be 3D tensor of}}
  %o = gdn.causal_conv1d #gdn.determinism<det> %x, %w
      : tensor<2x?x8xf64>, tensor<8x4xf32> -> tensor<2x?x8xf64>
  return
}

// -----

!x = tensor<1x?x9223372036854775807xf32>
func.func @absurd_channels(%x: !x, %w: tensor<8x4xf32>) {
  // expected-error @below {{D must be at most 16777216}}
  %y = gdn.causal_conv1d #gdn.determinism<det> %x, %w : !x, tensor<8x4xf32> -> !x
  return
}
