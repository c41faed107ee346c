// RUN: gdn-opt %s --split-input-file --verify-diagnostics

!x = tensor<2x?x8xf32>
func.func @misspelt_option(%x: !x, %w: tensor<8x4xf32>) {
  // expected-error @below {{has no option "sliu"}}
  %d:2 = gdn.causal_conv1d_backward #gdn.determinism<det> %x, %w, %x {sliu} : !x, tensor<8x4xf32>
  return
}

// -----

!x = tensor<2x?x8xf32>
func.func @wide_filter(%x: !x, %w: tensor<8x9xf32>) {
  // expected-error @below {{needs a filter width from 2 to 8, got 9}}
  %d:2 = gdn.causal_conv1d_backward #gdn.determinism<det> %x, %w, %x : !x, tensor<8x9xf32>
  return
}

// -----

!x = tensor<2x?x8xf32>
// expected-note @below {{prior use here}}
func.func @other_type_of_d_output(%x: !x, %w: tensor<8x4xf32>, %dy: tensor<2x?x8xbf16>) {
  // expected-error @below {{'%dy' expects different type than prior uses}}
  %d:2 = gdn.causal_conv1d_backward #gdn.determinism<det> %x, %w, %dy : !x, tensor<8x4xf32>
  return
}

// -----

!x = tensor<2x?x8xf32>
func.func @no_result_for_the_bias(%x: !x, %w: tensor<8x4xf32>, %b: tensor<8xf32>) {
  // expected-error @below {{defines 3 results but was provided 2 to bind}}
  %d:2 = gdn.causal_conv1d_backward #gdn.determinism<det> %x, %w, %x bias(%b : tensor<8xf32>)
      : !x, tensor<8x4xf32>
  return
}

// -----

!x = tensor<2x?x8xf32>
func.func @short_final_state(%x: !x, %w: tensor<8x4xf32>, %ds: tensor<2x8x2xf32>) {
  // expected-error @below {{needs 'd_final_state' to hold from 3 to 64 tokens, got 2}}
  %d:2 = gdn.causal_conv1d_backward #gdn.determinism<det> %x, %w, %x
      d_final_state(%ds : tensor<2x8x2xf32>) : !x, tensor<8x4xf32>
  return
}

// -----

!x = tensor<2x?x8xf32>
func.func @states_of_two_lengths(%x: !x, %w: tensor<8x4xf32>, %s: tensor<2x8x3xf32>, %ds: tensor<2x8x4xf32>) {
  // expected-error @below {{needs 'd_final_state' as [N, D, S], got 'tensor<2x8x4xf32>': S is 3 in 'initial_state'}}
  %d:3 = gdn.causal_conv1d_backward #gdn.determinism<det> %x, %w, %x
      initial_state(%s : tensor<2x8x3xf32>) d_final_state(%ds : tensor<2x8x4xf32>) : !x, tensor<8x4xf32>
  return
}

// -----

!x = tensor<1x?x8xf32>
func.func @one_state_for_two_sequences(%x: !x, %w: tensor<8x4xf32>, %ds: tensor<1x8x3xf32>, %cu: tensor<3xi32>) {
  // expected-error @below {{needs 'd_final_state' as [N, D, S], got 'tensor<1x8x3xf32>': N is 2 in 'cu_seqlens'}}
  %d:2 = gdn.causal_conv1d_backward #gdn.determinism<det> %x, %w, %x
      d_final_state(%ds : tensor<1x8x3xf32>) cu_seqlens(%cu : tensor<3xi32>) : !x, tensor<8x4xf32>
  return
}
