// RUN: gdn-opt %s | gdn-opt | FileCheck %s
// RUN: gdn-opt %s --mlir-print-op-generic | gdn-opt | FileCheck %s
// RUN: gdn-opt %s --emit-bytecode | gdn-opt | FileCheck %s

// CHECK-LABEL: func.func @conv_plain(
func.func @conv_plain(%x: tensor<?x?x8xf32>, %w: tensor<8x2xf32>) {
  // CHECK: gdn.causal_conv1d #gdn.determinism<det> %{{.+}}, %{{.+}} : tensor<?x?x8xf32>, tensor<8x2xf32> -> tensor<?x?x8xf32>
  %o = gdn.causal_conv1d #gdn.determinism<det> %x, %w : tensor<?x?x8xf32>, tensor<8x2xf32> -> tensor<?x?x8xf32>
  return
}

// CHECK-LABEL: func.func @conv_batch_states(
func.func @conv_batch_states(%x: tensor<2x?x8xf32>, %w: tensor<8x8xf16>, %initial_state: tensor<2x8x64xf32>) {
  // CHECK: gdn.causal_conv1d #gdn.determinism<nondet> %{{.+}}, %{{.+}} initial_state(%{{.+}} : tensor<2x8x64xf32>) : tensor<2x?x8xf32>, tensor<8x8xf16> -> tensor<2x?x8xf32>, tensor<2x8x64xf32>
  %o, %state = gdn.causal_conv1d #gdn.determinism<nondet> %x, %w initial_state(%initial_state : tensor<2x8x64xf32>) : tensor<2x?x8xf32>, tensor<8x8xf16> -> tensor<2x?x8xf32>, tensor<2x8x64xf32>
  return
}

// CHECK-LABEL: func.func @conv_every_option(
func.func @conv_every_option(%x: tensor<1x?x8xbf16>, %w: tensor<8x4xf32>, %bias: tensor<8xf16>, %initial_state: tensor<3x8x3xbf16>, %cu_seqlens: tensor<4xi64>) {
  // CHECK: gdn.causal_conv1d #gdn.determinism<det> %{{.+}}, %{{.+}} bias(%{{.+}} : tensor<8xf16>) initial_state(%{{.+}} : tensor<3x8x3xbf16>) cu_seqlens(%{{.+}} : tensor<4xi64>) {schedule = #gdn.schedule<simd, chunk = 16, slice = 48, stages = 1>, silu} : tensor<1x?x8xbf16>, tensor<8x4xf32> -> tensor<1x?x8xbf16>, tensor<?x8x3xbf16>
  %o, %state = gdn.causal_conv1d #gdn.determinism<det> %x, %w bias(%bias : tensor<8xf16>) initial_state(%initial_state : tensor<3x8x3xbf16>) cu_seqlens(%cu_seqlens : tensor<4xi64>) {schedule = #gdn.schedule<simd, chunk = 16, slice = 48, stages = 1>, silu} : tensor<1x?x8xbf16>, tensor<8x4xf32> -> tensor<1x?x8xbf16>, tensor<?x8x3xbf16>
  return
}

// CHECK-LABEL: func.func @conv_no_sequences(
func.func @conv_no_sequences(%x: tensor<1x0x8xf32>, %w: tensor<8x4xf32>, %cu_seqlens: tensor<1xi32>) {
  // CHECK: gdn.causal_conv1d #gdn.determinism<det> %{{.+}}, %{{.+}} cu_seqlens(%{{.+}} : tensor<1xi32>) {user.note = 1 : i64} : tensor<1x0x8xf32>, tensor<8x4xf32> -> tensor<1x0x8xf32>, tensor<0x8x3xf32>
  %o, %state = gdn.causal_conv1d #gdn.determinism<det> %x, %w cu_seqlens(%cu_seqlens : tensor<1xi32>) {user.note = 1 : i64} : tensor<1x0x8xf32>, tensor<8x4xf32> -> tensor<1x0x8xf32>, tensor<0x8x3xf32>
  return
}

// CHECK-LABEL: func.func @rule_plain(
func.func @rule_plain(%q: tensor<2x?x2x8xf32>, %k: tensor<2x?x2x8xf32>, %v: tensor<2x?x4x6xf32>, %g: tensor<2x?x4xf32>, %beta: tensor<2x?x4xf32>) {
  // CHECK: gdn.chunk_gated_delta_rule #gdn.determinism<det> %{{.+}}, %{{.+}}, %{{.+}}, %{{.+}}, %{{.+}} : tensor<2x?x2x8xf32>, tensor<2x?x2x8xf32>, tensor<2x?x4x6xf32>, tensor<2x?x4xf32>, tensor<2x?x4xf32> -> tensor<2x?x4x6xf32>
  %o = gdn.chunk_gated_delta_rule #gdn.determinism<det> %q, %k, %v, %g, %beta : tensor<2x?x2x8xf32>, tensor<2x?x2x8xf32>, tensor<2x?x4x6xf32>, tensor<2x?x4xf32>, tensor<2x?x4xf32> -> tensor<2x?x4x6xf32>
  return
}

// CHECK-LABEL: func.func @rule_largest_heads(
func.func @rule_largest_heads(%q: tensor<?x?x1x256xf16>, %k: tensor<?x?x1x256xf16>, %v: tensor<?x?x1x256xf16>, %g: tensor<?x?x1xf32>, %beta: tensor<?x?x1xf16>) {
  // CHECK: gdn.chunk_gated_delta_rule #gdn.determinism<nondet> %{{.+}}, %{{.+}}, %{{.+}}, %{{.+}}, %{{.+}} : tensor<?x?x1x256xf16>, tensor<?x?x1x256xf16>, tensor<?x?x1x256xf16>, tensor<?x?x1xf32>, tensor<?x?x1xf16> -> tensor<?x?x1x256xf16>, tensor<?x1x256x256xf32>
  %o, %state = gdn.chunk_gated_delta_rule #gdn.determinism<nondet> %q, %k, %v, %g, %beta : tensor<?x?x1x256xf16>, tensor<?x?x1x256xf16>, tensor<?x?x1x256xf16>, tensor<?x?x1xf32>, tensor<?x?x1xf16> -> tensor<?x?x1x256xf16>, tensor<?x1x256x256xf32>
  return
}

// CHECK-LABEL: func.func @rule_every_option(
func.func @rule_every_option(%q: tensor<1x?x2x8xbf16>, %k: tensor<1x?x2x8xbf16>, %v: tensor<1x?x4x6xbf16>, %g: tensor<1x?x4xbf16>, %beta: tensor<1x?x4xbf16>, %scale: f32, %a_log: tensor<4xf32>, %dt_bias: tensor<4xbf16>, %initial_state: tensor<?x4x6x8xbf16>, %cu_seqlens: tensor<?xi32>) {
  // CHECK: gdn.chunk_gated_delta_rule #gdn.determinism<det> %{{.+}}, %{{.+}}, %{{.+}}, %{{.+}}, %{{.+}} scale(%{{.+}}) a_log(%{{.+}} : tensor<4xf32>) dt_bias(%{{.+}} : tensor<4xbf16>) initial_state(%{{.+}} : tensor<?x4x6x8xbf16>) cu_seqlens(%{{.+}} : tensor<?xi32>) {allow_neg_eigval, beta_sigmoid, qk_l2norm, schedule = #gdn.schedule<mma, chunk = 64, slice = 4096, stages = 8>, state_v_first} : tensor<1x?x2x8xbf16>, tensor<1x?x2x8xbf16>, tensor<1x?x4x6xbf16>, tensor<1x?x4xbf16>, tensor<1x?x4xbf16> -> tensor<1x?x4x6xbf16>, tensor<?x4x6x8xf32>
  %o, %state = gdn.chunk_gated_delta_rule #gdn.determinism<det> %q, %k, %v, %g, %beta scale(%scale) a_log(%a_log : tensor<4xf32>) dt_bias(%dt_bias : tensor<4xbf16>) initial_state(%initial_state : tensor<?x4x6x8xbf16>) cu_seqlens(%cu_seqlens : tensor<?xi32>) {allow_neg_eigval, beta_sigmoid, qk_l2norm, schedule = #gdn.schedule<mma, chunk = 64, slice = 4096, stages = 8>, state_v_first} : tensor<1x?x2x8xbf16>, tensor<1x?x2x8xbf16>, tensor<1x?x4x6xbf16>, tensor<1x?x4xbf16>, tensor<1x?x4xbf16> -> tensor<1x?x4x6xbf16>, tensor<?x4x6x8xf32>
  return
}

// CHECK-LABEL: func.func @options_in_any_order(
func.func @options_in_any_order(%x: tensor<1x?x8xf32>, %w: tensor<8x4xf32>, %bias: tensor<8xf32>, %cu: tensor<?xi32>) {
  // CHECK: bias(%arg2 : tensor<8xf32>) cu_seqlens(%arg3 : tensor<?xi32>)
  // CHECK-SAME: #gdn.schedule<mma, chunk = 32, slice = 16, stages = 2>
  %o = gdn.causal_conv1d #gdn.determinism<det> %x, %w cu_seqlens(%cu : tensor<?xi32>) bias(%bias : tensor<8xf32>)
      {schedule = #gdn.schedule<mma, stages = 2, slice = 16, chunk = 32>}
      : tensor<1x?x8xf32>, tensor<8x4xf32> -> tensor<1x?x8xf32>
  return
}
