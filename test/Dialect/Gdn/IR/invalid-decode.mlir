// RUN: gdn-opt %s --split-input-file --verify-diagnostics

!q = tensor<2x?x1x32xf32>
!v = tensor<2x?x1x16xf32>
!g = tensor<2x?x1xf32>
func.func @pool_and_initial_state(%q: !q, %v: !v, %g: !g, %pool: memref<?x1x32x16xf32>, %h: tensor<?x1x32x16xf32>) {
  // expected-error @below {{keeps its states in 'pool', and so takes no 'initial_state'}}
  %o = gdn.recurrent_gated_delta_rule #gdn.determinism<det> %q, %q, %v, %g, %g
      pool(%pool : memref<?x1x32x16xf32>) initial_state(%h : tensor<?x1x32x16xf32>) : !q, !q, !v, !g, !g -> !v
  return
}

// -----

!q = tensor<2x?x1x32xf32>
!v = tensor<2x?x1x16xf32>
!g = tensor<2x?x1xf32>
func.func @pool_and_final_state(%q: !q, %v: !v, %g: !g, %pool: memref<?x1x32x16xf32>) {
  // expected-error @below {{and gives no final state}}
  %o:2 = gdn.recurrent_gated_delta_rule #gdn.determinism<det> %q, %q, %v, %g, %g
      pool(%pool : memref<?x1x32x16xf32>) : !q, !q, !v, !g, !g -> !v, tensor<?x1x32x16xf32>
  return
}

// -----

!q = tensor<2x?x1x32xf32>
!v = tensor<2x?x1x16xf32>
!g = tensor<2x?x1xf32>
func.func @slots_without_pool(%q: !q, %v: !v, %g: !g, %slots: tensor<?xi32>) {
  // expected-error @below {{takes 'slots' only together with 'pool'}}
  %o = gdn.recurrent_gated_delta_rule #gdn.determinism<det> %q, %q, %v, %g, %g
      slots(%slots : tensor<?xi32>) : !q, !q, !v, !g, !g -> !v
  return
}

// -----

!q = tensor<2x?x1x32xf32>
!v = tensor<2x?x1x16xf32>
!g = tensor<2x?x1xf32>
func.func @pool_is_a_tensor(%q: !q, %v: !v, %g: !g, %pool: tensor<?x1x32x16xf32>) {
  // expected-error @below {{must be 4D memref of}}
  %o = gdn.recurrent_gated_delta_rule #gdn.determinism<det> %q, %q, %v, %g, %g
      pool(%pool : tensor<?x1x32x16xf32>) : !q, !q, !v, !g, !g -> !v
  return
}

// -----

!q = tensor<2x?x1x32xf32>
!v = tensor<2x?x1x16xf32>
!g = tensor<2x?x1xf32>
func.func @pool_is_v_first(%q: !q, %v: !v, %g: !g, %pool: memref<?x1x16x32xf32>) {
  // expected-error @below {{needs 'pool' as [N, HV, K, V], got 'memref<?x1x16x32xf32>': K is 32 in 'q'}}
  %o = gdn.recurrent_gated_delta_rule #gdn.determinism<det> %q, %q, %v, %g, %g
      pool(%pool : memref<?x1x16x32xf32>) : !q, !q, !v, !g, !g -> !v
  return
}

// -----

!q = tensor<2x?x1x32xf32>
!v = tensor<2x?x1x16xf32>
!g = tensor<2x?x1xf32>
func.func @larger_pool_without_slots(%q: !q, %v: !v, %g: !g, %pool: memref<5x1x32x16xf32>) {
  // expected-error @below {{got 'memref<5x1x32x16xf32>': N is 2 in 'q'}}
  %o = gdn.recurrent_gated_delta_rule #gdn.determinism<det> %q, %q, %v, %g, %g
      pool(%pool : memref<5x1x32x16xf32>) : !q, !q, !v, !g, !g -> !v
  return
}

// -----

!q = tensor<2x?x1x32xf32>
!v = tensor<2x?x1x16xf32>
!g = tensor<2x?x1xf32>
func.func @too_many_slots(%q: !q, %v: !v, %g: !g, %pool: memref<?x1x32x16xf32>, %slots: tensor<3xi32>) {
  // expected-error @below {{needs 'slots' as [N], got 'tensor<3xi32>': N is 2 in 'q'}}
  %o = gdn.recurrent_gated_delta_rule #gdn.determinism<det> %q, %q, %v, %g, %g
      pool(%pool : memref<?x1x32x16xf32>) slots(%slots : tensor<3xi32>) : !q, !q, !v, !g, !g -> !v
  return
}

// -----

!q = tensor<2x?x1x32xf32>
!v = tensor<2x?x1x16xf32>
!g = tensor<2x?x1xf32>
func.func @final_state_of_other_heads(%q: !q, %v: !v, %g: !g) {
  // expected-error @below {{needs 'final_state' as [N, HV, K, V], got 'tensor<?x2x32x16xf32>': HV is 1 in 'v'}}
  %o:2 = gdn.recurrent_gated_delta_rule #gdn.determinism<det> %q, %q, %v, %g, %g
      : !q, !q, !v, !g, !g -> !v, tensor<?x2x32x16xf32>
  return
}

// -----

!q = tensor<2x?x1x32xf32>
!v = tensor<2x?x1x16xf32>
!g = tensor<2x?x1xf32>
func.func @bias_without_a_log(%q: !q, %v: !v, %g: !g, %bias: tensor<1xf32>) {
  // expected-error @below {{takes 'dt_bias' only together with 'a_log'}}
  %o = gdn.recurrent_gated_delta_rule #gdn.determinism<det> %q, %q, %v, %g, %g
      dt_bias(%bias : tensor<1xf32>) : !q, !q, !v, !g, !g -> !v
  return
}

// -----

func.func @misspelt_option(%x: tensor<2x?x8xf32>, %w: tensor<8x4xf32>, %pool: memref<?x8x3xf32>) {
  // expected-error @below {{has no option "sliu"}}
  %y = gdn.causal_conv1d_update #gdn.determinism<det> %x, %w
      pool(%pool : memref<?x8x3xf32>) {sliu} : tensor<2x?x8xf32>, tensor<8x4xf32>
  return
}

// -----

func.func @short_state(%x: tensor<2x?x8xf32>, %w: tensor<8x4xf32>, %pool: memref<?x8x2xf32>) {
  // expected-error @below {{needs 'pool' to hold from 3 to 64 tokens, got 2}}
  %y = gdn.causal_conv1d_update #gdn.determinism<det> %x, %w
      pool(%pool : memref<?x8x2xf32>) : tensor<2x?x8xf32>, tensor<8x4xf32>
  return
}

// -----

func.func @other_channels(%x: tensor<2x?x8xf32>, %w: tensor<8x4xf32>, %pool: memref<?x3x8xf32>, %slots: tensor<?xi32>) {
  // expected-error @below {{needs 'pool' as [P, D, S], got 'memref<?x3x8xf32>': D is 8 in 'input'}}
  %y = gdn.causal_conv1d_update #gdn.determinism<det> %x, %w
      pool(%pool : memref<?x3x8xf32>) slots(%slots : tensor<?xi32>) : tensor<2x?x8xf32>, tensor<8x4xf32>
  return
}

// -----

func.func @too_few_slots(%x: tensor<2x?x8xf32>, %w: tensor<8x4xf32>, %pool: memref<5x8x3xf32>, %slots: tensor<1xi32>) {
  // expected-error @below {{needs 'slots' as [N], got 'tensor<1xi32>': N is 2 in 'input'}}
  %y = gdn.causal_conv1d_update #gdn.determinism<det> %x, %w
      pool(%pool : memref<5x8x3xf32>) slots(%slots : tensor<1xi32>) : tensor<2x?x8xf32>, tensor<8x4xf32>
  return
}

// -----

func.func @a_position_for_each_state(%x: tensor<2x?x8xf32>, %w: tensor<8x4xf32>, %pool: memref<5x8x3xf32>, %slots: tensor<2xi32>, %positions: tensor<5xi32>) {
  // expected-error @below {{needs 'positions' as [N], got 'tensor<5xi32>': N is 2 in 'input'}}
  %y = gdn.causal_conv1d_update #gdn.determinism<det> %x, %w
      pool(%pool : memref<5x8x3xf32>) slots(%slots : tensor<2xi32>) positions(%positions : tensor<5xi32>) : tensor<2x?x8xf32>, tensor<8x4xf32>
  return
}
