// RUN: gdn-opt %s --split-input-file --verify-diagnostics

func.func @misspelt_option(%q: tensor<2x?x2x8xf32>, %k: tensor<2x?x2x8xf32>, %v: tensor<2x?x4x6xf32>, %g: tensor<2x?x4xf32>, %beta: tensor<2x?x4xf32>) {
  // expected-error @below {{has no option "use_qk_l2norm"}}
  %o = gdn.chunk_gated_delta_rule #gdn.determinism<det> %q, %k, %v, %g, %beta {use_qk_l2norm}
      : tensor<2x?x2x8xf32>, tensor<2x?x2x8xf32>, tensor<2x?x4x6xf32>, tensor<2x?x4xf32>, tensor<2x?x4xf32> -> tensor<2x?x4x6xf32>
  return
}

// -----

func.func @dynamic_heads(%q: tensor<2x?x?x8xf32>, %k: tensor<2x?x?x8xf32>, %v: tensor<2x?x4x6xf32>, %g: tensor<2x?x4xf32>, %beta: tensor<2x?x4xf32>) {
  // expected-error @below {{needs 'q' as [B, T, H, K], got 'tensor<2x?x?x8xf32>': H must be static and positive}}
  %o = gdn.chunk_gated_delta_rule #gdn.determinism<det> %q, %k, %v, %g, %beta
      : tensor<2x?x?x8xf32>, tensor<2x?x?x8xf32>, tensor<2x?x4x6xf32>, tensor<2x?x4xf32>, tensor<2x?x4xf32> -> tensor<2x?x4x6xf32>
  return
}

// -----

func.func @key_size(%q: tensor<2x?x2x8xf32>, %k: tensor<2x?x2x16xf32>, %v: tensor<2x?x4x6xf32>, %g: tensor<2x?x4xf32>, %beta: tensor<2x?x4xf32>) {
  // expected-error @below {{needs 'k' as [B, T, H, K], got 'tensor<2x?x2x16xf32>': K is 8 in 'q'}}
  %o = gdn.chunk_gated_delta_rule #gdn.determinism<det> %q, %k, %v, %g, %beta
      : tensor<2x?x2x8xf32>, tensor<2x?x2x16xf32>, tensor<2x?x4x6xf32>, tensor<2x?x4xf32>, tensor<2x?x4xf32> -> tensor<2x?x4x6xf32>
  return
}

// -----

func.func @value_batch(%q: tensor<2x?x2x8xf32>, %k: tensor<2x?x2x8xf32>, %v: tensor<3x?x4x6xf32>, %g: tensor<2x?x4xf32>, %beta: tensor<2x?x4xf32>) {
  // expected-error @below {{needs 'v' as [B, T, HV, V], got 'tensor<3x?x4x6xf32>': B is 2 in 'q'}}
  %o = gdn.chunk_gated_delta_rule #gdn.determinism<det> %q, %k, %v, %g, %beta
      : tensor<2x?x2x8xf32>, tensor<2x?x2x8xf32>, tensor<3x?x4x6xf32>, tensor<2x?x4xf32>, tensor<2x?x4xf32> -> tensor<3x?x4x6xf32>
  return
}

// -----

func.func @gate_for_each_key_head(%q: tensor<2x?x2x8xf32>, %k: tensor<2x?x2x8xf32>, %v: tensor<2x?x4x6xf32>, %g: tensor<2x?x2xf32>, %beta: tensor<2x?x2xf32>) {
  // expected-error @below {{needs 'g' as [B, T, HV], got 'tensor<2x?x2xf32>': HV is 4 in 'v'}}
  %o = gdn.chunk_gated_delta_rule #gdn.determinism<det> %q, %k, %v, %g, %beta
      : tensor<2x?x2x8xf32>, tensor<2x?x2x8xf32>, tensor<2x?x4x6xf32>, tensor<2x?x2xf32>, tensor<2x?x2xf32> -> tensor<2x?x4x6xf32>
  return
}

// -----

func.func @lengths_differ(%q: tensor<2x?x2x8xf32>, %k: tensor<2x?x2x8xf32>, %v: tensor<2x?x4x6xf32>, %g: tensor<2x5x4xf32>, %beta: tensor<2x6x4xf32>) {
  // expected-error @below {{needs 'beta' as [B, T, HV], got 'tensor<2x6x4xf32>': T is 5 in 'g'}}
  %o = gdn.chunk_gated_delta_rule #gdn.determinism<det> %q, %k, %v, %g, %beta
      : tensor<2x?x2x8xf32>, tensor<2x?x2x8xf32>, tensor<2x?x4x6xf32>, tensor<2x5x4xf32>, tensor<2x6x4xf32> -> tensor<2x?x4x6xf32>
  return
}

// -----

func.func @packed_batch(%q: tensor<?x?x2x8xf32>, %k: tensor<?x?x2x8xf32>, %v: tensor<2x?x4x6xf32>, %g: tensor<2x?x4xf32>, %beta: tensor<2x?x4xf32>, %cu_seqlens: tensor<?xi32>) {
  // expected-error @below {{needs a batch of 1 with 'cu_seqlens', but 'v' has 2}}
  %o = gdn.chunk_gated_delta_rule #gdn.determinism<det> %q, %k, %v, %g, %beta cu_seqlens(%cu_seqlens : tensor<?xi32>)
      : tensor<?x?x2x8xf32>, tensor<?x?x2x8xf32>, tensor<2x?x4x6xf32>, tensor<2x?x4xf32>, tensor<2x?x4xf32> -> tensor<2x?x4x6xf32>
  return
}

// -----

func.func @short_a_log(%q: tensor<2x?x2x8xf32>, %k: tensor<2x?x2x8xf32>, %v: tensor<2x?x4x6xf32>, %g: tensor<2x?x4xf32>, %beta: tensor<2x?x4xf32>, %a_log: tensor<2xf32>) {
  // expected-error @below {{needs 'a_log' as [HV], got 'tensor<2xf32>': HV is 4 in 'v'}}
  %o = gdn.chunk_gated_delta_rule #gdn.determinism<det> %q, %k, %v, %g, %beta a_log(%a_log : tensor<2xf32>)
      : tensor<2x?x2x8xf32>, tensor<2x?x2x8xf32>, tensor<2x?x4x6xf32>, tensor<2x?x4xf32>, tensor<2x?x4xf32> -> tensor<2x?x4x6xf32>
  return
}

// -----

func.func @short_dt_bias(%q: tensor<2x?x2x8xf32>, %k: tensor<2x?x2x8xf32>, %v: tensor<2x?x4x6xf32>, %g: tensor<2x?x4xf32>, %beta: tensor<2x?x4xf32>, %a_log: tensor<4xf32>, %dt_bias: tensor<2xf32>) {
  // expected-error @below {{needs 'dt_bias' as [HV], got 'tensor<2xf32>': HV is 4 in 'v'}}
  %o = gdn.chunk_gated_delta_rule #gdn.determinism<det> %q, %k, %v, %g, %beta a_log(%a_log : tensor<4xf32>) dt_bias(%dt_bias : tensor<2xf32>)
      : tensor<2x?x2x8xf32>, tensor<2x?x2x8xf32>, tensor<2x?x4x6xf32>, tensor<2x?x4xf32>, tensor<2x?x4xf32> -> tensor<2x?x4x6xf32>
  return
}

// -----

func.func @transposed_state(%q: tensor<2x?x2x8xf32>, %k: tensor<2x?x2x8xf32>, %v: tensor<2x?x4x6xf32>, %g: tensor<2x?x4xf32>, %beta: tensor<2x?x4xf32>, %initial_state: tensor<2x4x6x8xf32>) {
  // expected-error @below {{needs 'initial_state' as [N, HV, K, V], got 'tensor<2x4x6x8xf32>': K is 8 in 'q'}}
  %o = gdn.chunk_gated_delta_rule #gdn.determinism<det> %q, %k, %v, %g, %beta initial_state(%initial_state : tensor<2x4x6x8xf32>)
      : tensor<2x?x2x8xf32>, tensor<2x?x2x8xf32>, tensor<2x?x4x6xf32>, tensor<2x?x4xf32>, tensor<2x?x4xf32> -> tensor<2x?x4x6xf32>
  return
}

// -----

func.func @state_not_transposed(%q: tensor<2x?x2x8xf32>, %k: tensor<2x?x2x8xf32>, %v: tensor<2x?x4x6xf32>, %g: tensor<2x?x4xf32>, %beta: tensor<2x?x4xf32>) {
  // expected-error @below {{needs 'final_state' as [N, HV, V, K], got 'tensor<2x4x8x6xf32>': V is 6 in 'v'}}
  %o, %state = gdn.chunk_gated_delta_rule #gdn.determinism<det> %q, %k, %v, %g, %beta {state_v_first}
      : tensor<2x?x2x8xf32>, tensor<2x?x2x8xf32>, tensor<2x?x4x6xf32>, tensor<2x?x4xf32>, tensor<2x?x4xf32> -> tensor<2x?x4x6xf32>, tensor<2x4x8x6xf32>
  return
}

// -----

func.func @narrow_final_state(%q: tensor<2x?x2x8xf32>, %k: tensor<2x?x2x8xf32>, %v: tensor<2x?x4x6xf32>, %g: tensor<2x?x4xf32>, %beta: tensor<2x?x4xf32>) {
  // expected-error @below {{result #1 must be 4D tensor of 32-bit float}}
  %o, %state = gdn.chunk_gated_delta_rule #gdn.determinism<det> %q, %k, %v, %g, %beta
      : tensor<2x?x2x8xf32>, tensor<2x?x2x8xf32>, tensor<2x?x4x6xf32>, tensor<2x?x4xf32>, tensor<2x?x4xf32> -> tensor<2x?x4x6xf32>, tensor<2x4x8x6xbf16>
  return
}

// -----

func.func @large_keys(%q: tensor<2x?x2x257xf32>, %k: tensor<2x?x2x257xf32>, %v: tensor<2x?x4x6xf32>, %g: tensor<2x?x4xf32>, %beta: tensor<2x?x4xf32>) {
  // expected-error @below {{takes heads of at most 256, got K = 257 and V = 6}}
  %o = gdn.chunk_gated_delta_rule #gdn.determinism<det> %q, %k, %v, %g, %beta
      : tensor<2x?x2x257xf32>, tensor<2x?x2x257xf32>, tensor<2x?x4x6xf32>, tensor<2x?x4xf32>, tensor<2x?x4xf32> -> tensor<2x?x4x6xf32>
  return
}

// -----

func.func @large_values(%q: tensor<2x?x2x8xf32>, %k: tensor<2x?x2x8xf32>, %v: tensor<2x?x4x257xf32>, %g: tensor<2x?x4xf32>, %beta: tensor<2x?x4xf32>) {
  // expected-error @below {{takes heads of at most 256, got K = 8 and V = 257}}
  %o = gdn.chunk_gated_delta_rule #gdn.determinism<det> %q, %k, %v, %g, %beta
      : tensor<2x?x2x8xf32>, tensor<2x?x2x8xf32>, tensor<2x?x4x257xf32>, tensor<2x?x4xf32>, tensor<2x?x4xf32> -> tensor<2x?x4x257xf32>
  return
}

// -----

func.func @uneven_groups(%q: tensor<2x?x3x8xf32>, %k: tensor<2x?x3x8xf32>, %v: tensor<2x?x4x6xf32>, %g: tensor<2x?x4xf32>, %beta: tensor<2x?x4xf32>) {
  // expected-error @below {{needs the 4 heads of 'v' to be a multiple of the 3 heads of 'q' and 'k'}}
  %o = gdn.chunk_gated_delta_rule #gdn.determinism<det> %q, %k, %v, %g, %beta
      : tensor<2x?x3x8xf32>, tensor<2x?x3x8xf32>, tensor<2x?x4x6xf32>, tensor<2x?x4xf32>, tensor<2x?x4xf32> -> tensor<2x?x4x6xf32>
  return
}

// -----

func.func @dt_bias_alone(%q: tensor<2x?x2x8xf32>, %k: tensor<2x?x2x8xf32>, %v: tensor<2x?x4x6xf32>, %g: tensor<2x?x4xf32>, %beta: tensor<2x?x4xf32>, %dt_bias: tensor<4xf32>) {
  // expected-error @below {{takes 'dt_bias' only together with 'a_log'}}
  %o = gdn.chunk_gated_delta_rule #gdn.determinism<det> %q, %k, %v, %g, %beta dt_bias(%dt_bias : tensor<4xf32>)
      : tensor<2x?x2x8xf32>, tensor<2x?x2x8xf32>, tensor<2x?x4x6xf32>, tensor<2x?x4xf32>, tensor<2x?x4xf32> -> tensor<2x?x4x6xf32>
  return
}

// -----

func.func @neg_eigval_alone(%q: tensor<2x?x2x8xf32>, %k: tensor<2x?x2x8xf32>, %v: tensor<2x?x4x6xf32>, %g: tensor<2x?x4xf32>, %beta: tensor<2x?x4xf32>) {
  // expected-error @below {{takes 'allow_neg_eigval' only together with 'beta_sigmoid'}}
  %o = gdn.chunk_gated_delta_rule #gdn.determinism<det> %q, %k, %v, %g, %beta {allow_neg_eigval}
      : tensor<2x?x2x8xf32>, tensor<2x?x2x8xf32>, tensor<2x?x4x6xf32>, tensor<2x?x4xf32>, tensor<2x?x4xf32> -> tensor<2x?x4x6xf32>
  return
}

// -----

func.func @mixed_types(%q: tensor<2x?x2x8xf32>, %k: tensor<2x?x2x8xf32>, %v: tensor<2x?x4x6xf16>, %g: tensor<2x?x4xf32>, %beta: tensor<2x?x4xf32>) {
  // expected-error @below {{all of {q, k, v} have same element type}}
  %o = gdn.chunk_gated_delta_rule #gdn.determinism<det> %q, %k, %v, %g, %beta
      : tensor<2x?x2x8xf32>, tensor<2x?x2x8xf32>, tensor<2x?x4x6xf16>, tensor<2x?x4xf32>, tensor<2x?x4xf32> -> tensor<2x?x4x6xf16>
  return
}

// -----

func.func @output_type(%q: tensor<2x?x2x8xf32>, %k: tensor<2x?x2x8xf32>, %v: tensor<2x?x4x6xf32>, %g: tensor<2x?x4xf32>, %beta: tensor<2x?x4xf32>) {
  // expected-error @below {{all of {v, output} have same type}}
  %o = gdn.chunk_gated_delta_rule #gdn.determinism<det> %q, %k, %v, %g, %beta
      : tensor<2x?x2x8xf32>, tensor<2x?x2x8xf32>, tensor<2x?x4x6xf32>, tensor<2x?x4xf32>, tensor<2x?x4xf32> -> tensor<2x?x4x8xf32>
  return
}

// -----

func.func @gates_of_value_channels(%q: tensor<2x?x2x8xf32>, %v: tensor<2x?x4x6xf32>, %g: tensor<2x?x4x6xf32>, %beta: tensor<2x?x4xf32>) {
  // expected-error @below {{needs 'g' as [B, T, HV, K], got 'tensor<2x?x4x6xf32>': K is 8 in 'q'}}
  %o = gdn.chunk_gated_delta_rule #gdn.determinism<det> %q, %q, %v, %g, %beta
      : tensor<2x?x2x8xf32>, tensor<2x?x2x8xf32>, tensor<2x?x4x6xf32>, tensor<2x?x4x6xf32>, tensor<2x?x4xf32> -> tensor<2x?x4x6xf32>
  return
}

// -----

func.func @one_bias_for_channels(%q: tensor<2x?x2x8xf32>, %v: tensor<2x?x4x6xf32>, %g: tensor<2x?x4x8xf32>, %beta: tensor<2x?x4xf32>, %a: tensor<4xf32>) {
  // expected-error @below {{needs 'dt_bias' as [HV, K]}}
  %o = gdn.chunk_gated_delta_rule #gdn.determinism<det> %q, %q, %v, %g, %beta a_log(%a : tensor<4xf32>) dt_bias(%a : tensor<4xf32>)
      : tensor<2x?x2x8xf32>, tensor<2x?x2x8xf32>, tensor<2x?x4x6xf32>, tensor<2x?x4x8xf32>, tensor<2x?x4xf32> -> tensor<2x?x4x6xf32>
  return
}

// -----

func.func @lower_bound_alone(%q: tensor<2x?x2x8xf32>, %v: tensor<2x?x4x6xf32>, %g: tensor<2x?x4x8xf32>, %beta: tensor<2x?x4xf32>) {
  // expected-error @below {{takes 'lower_bound' only together with 'a_log'}}
  %o = gdn.chunk_gated_delta_rule #gdn.determinism<det> %q, %q, %v, %g, %beta {lower_bound = -5.0 : f32}
      : tensor<2x?x2x8xf32>, tensor<2x?x2x8xf32>, tensor<2x?x4x6xf32>, tensor<2x?x4x8xf32>, tensor<2x?x4xf32> -> tensor<2x?x4x6xf32>
  return
}

// -----

func.func @lower_bound_of_zero(%q: tensor<2x?x2x8xf32>, %v: tensor<2x?x4x6xf32>, %g: tensor<2x?x4x8xf32>, %beta: tensor<2x?x4xf32>, %a: tensor<4xf32>) {
  // expected-error @below {{needs a finite, negative 'lower_bound'}}
  %o = gdn.chunk_gated_delta_rule #gdn.determinism<det> %q, %q, %v, %g, %beta a_log(%a : tensor<4xf32>) {lower_bound = -0.0 : f32}
      : tensor<2x?x2x8xf32>, tensor<2x?x2x8xf32>, tensor<2x?x4x6xf32>, tensor<2x?x4x8xf32>, tensor<2x?x4xf32> -> tensor<2x?x4x6xf32>
  return
}

// -----

func.func @extend_in_segments(%x: tensor<2x?x2x8xf32>, %g: tensor<2x?x2xf32>, %pool: memref<?x?xui8>, %i: tensor<2xi32>) {
  // expected-error @below {{gives the bits of the uncut chunked form, and so is 'det' with no 'segment'}}
  %o = gdn.extend_delta_rule #gdn.determinism<det, segment = 64> %x, %x, %x, %g, %g pool(%pool : memref<?x?xui8>) slots(%i : tensor<2xi32>) positions(%i : tensor<2xi32>)
      : tensor<2x?x2x8xf32>, tensor<2x?x2x8xf32>, tensor<2x?x2x8xf32>, tensor<2x?x2xf32>, tensor<2x?x2xf32> -> tensor<2x?x2x8xf32>
  return
}

// -----

func.func @extend_rolls_back_too_far(%x: tensor<2x?x2x8xf32>, %g: tensor<2x?x2xf32>, %pool: memref<?x?xui8>, %i: tensor<2xi32>) {
  // expected-error @below {{needs a 'max_rollback' from 0 to 256, got 257}}
  %o = gdn.extend_delta_rule #gdn.determinism<det> %x, %x, %x, %g, %g pool(%pool : memref<?x?xui8>) slots(%i : tensor<2xi32>) positions(%i : tensor<2xi32>) {max_rollback = 257 : i32}
      : tensor<2x?x2x8xf32>, tensor<2x?x2x8xf32>, tensor<2x?x2x8xf32>, tensor<2x?x2xf32>, tensor<2x?x2xf32> -> tensor<2x?x2x8xf32>
  return
}
