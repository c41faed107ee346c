// RUN: gdn-opt %s --gdn-print-flops=seq-lens=10,10 -o /dev/null | FileCheck %s
// RUN: gdn-opt %s --gdn-print-flops="seq-lens=10,10 convention=megatron" -o /dev/null \
// RUN:   | FileCheck %s --check-prefix=MEGATRON

!x = tensor<?x?x5xf32>
!filter = tensor<5x3xf32>
!qk = tensor<?x?x1x3xf32>
!v = tensor<?x?x2x5xf32>
!gate = tensor<?x?x2xf32>

// 2 x 20 tokens x 5 x 7. The bias is no contraction.
// CHECK-LABEL: @linear
//  CHECK-NEXT:   linear: 1400; training 4200
//  CHECK-NEXT:   forward: 1400
//  CHECK-NEXT:   training: 4200
//  CHECK-NEXT:   executed: unknown, because 'gdn.linear' at {{.*}}ops.mlir:[[#@LINE+2]]:8 is not lowered to tile
func.func @linear(%x: !x, %w: tensor<7x5xf32>, %b: tensor<7xf32>) {
  %y = gdn.linear #gdn.determinism<det> %x, %w bias(%b : tensor<7xf32>) : !x, tensor<7x5xf32> -> tensor<?x?x7xf32>
  return
}

// A pair is 2 x 4 heads x (3 + 5) = 64 FLOPs, and there are two sequences.
// CHECK-LABEL: @attention
//  CHECK-NEXT:   attention in causal: [[#mul(128, 55)]];
//  CHECK-NEXT:   attention in bidirectional: [[#mul(128, 100)]];
//  CHECK-NEXT:   attention in window: [[#mul(128, 55 - 21)]];
//  CHECK-NEXT:   attention in chunk: [[#mul(128, 10 + 10 + 3)]];
// MEGATRON-LABEL: @attention
//  MEGATRON-NEXT:   attention in causal: [[#mul(128, 50)]];
//  MEGATRON-NEXT:   attention in bidirectional: [[#mul(128, 100)]];
//  MEGATRON-NEXT:   attention in window: [[#mul(128, 50 - 18)]];
//  MEGATRON-NEXT:   attention in chunk: [[#mul(128, 8 + 8 + 2)]];
!q = tensor<?x?x4x3xf32>
!k = tensor<?x?x2x3xf32>
!o = tensor<?x?x4x5xf32>
func.func @attention(%q: !q, %k: !k, %v: !v) {
  gdn.attention #gdn.determinism<det> #gdn.mask<causal> %q, %k, %v {gdn.part = "causal"} : !q, !k, !v -> !o
  gdn.attention #gdn.determinism<det> #gdn.mask<bidirectional> %q, %k, %v {gdn.part = "bidirectional"} : !q, !k, !v -> !o
  gdn.attention #gdn.determinism<det> #gdn.mask<causal, window = 4> %q, %k, %v {gdn.part = "window"} : !q, !k, !v -> !o
  gdn.attention #gdn.determinism<det> #gdn.mask<causal, chunk = 4> %q, %k, %v {gdn.part = "chunk"} : !q, !k, !v -> !o
  return
}

// 2 x 20 tokens x 5 channels x 3 taps.
// CHECK-LABEL: @conv
//  CHECK-NEXT:   conv1d in prefill: 600; training 1800
//  CHECK-NEXT:   conv1d in update: 600; training 1800
func.func @conv(%x: !x, %w: !filter, %pool: memref<?x5x2xf32>) {
  gdn.causal_conv1d #gdn.determinism<det> %x, %w {gdn.part = "prefill"} : !x, !filter -> !x
  gdn.causal_conv1d_update #gdn.determinism<det> %x, %w pool(%pool : memref<?x5x2xf32>) {gdn.part = "update"} : !x, !filter
  return
}

// A product is 2 x 20 tokens x 2 value heads x 3 x 5 = 1200.
// CHECK-LABEL: @delta_rule
//  CHECK-NEXT:   delta_rule in chunk: 3600; training 10800
//  CHECK-NEXT:   delta_rule in recurrent: 3600; training 10800
// MEGATRON-LABEL: @delta_rule
//  MEGATRON-NEXT:   delta_rule in chunk: 4800; training 14400
func.func @delta_rule(%k: !qk, %v: !v, %g: !gate) {
  gdn.chunk_gated_delta_rule #gdn.determinism<det> %k, %k, %v, %g, %g {gdn.part = "chunk"} : !qk, !qk, !v, !gate, !gate -> !v
  gdn.recurrent_gated_delta_rule #gdn.determinism<det> %k, %k, %v, %g, %g {gdn.part = "recurrent"} : !qk, !qk, !v, !gate, !gate -> !v
  return
}

// A backward op counts the gradients that are used, and training adds nothing.
// CHECK-LABEL: @conv_backward
//  CHECK-NEXT:   conv1d in both: 1200; training 1200
//  CHECK-NEXT:   conv1d in input: 600;
//  CHECK-NEXT:   conv1d in weight: 600;
//  CHECK-NEXT:   conv1d in bias: 0;
func.func @conv_backward(%x: !x, %w: !filter, %b: tensor<5xf32>) -> (!x, !filter, !x, !filter, tensor<5xf32>) {
  %both:2 = gdn.causal_conv1d_backward #gdn.determinism<det> %x, %w, %x {gdn.part = "both"} : !x, !filter
  %input:2 = gdn.causal_conv1d_backward #gdn.determinism<det> %x, %w, %x {gdn.part = "input"} : !x, !filter
  %weight:2 = gdn.causal_conv1d_backward #gdn.determinism<det> %x, %w, %x {gdn.part = "weight"} : !x, !filter
  %bias:3 = gdn.causal_conv1d_backward #gdn.determinism<det> %x, %w, %x bias(%b : tensor<5xf32>) {gdn.part = "bias"} : !x, !filter
  return %both#0, %both#1, %input#0, %weight#1, %bias#2 : !x, !filter, !x, !filter, tensor<5xf32>
}

// The query is in one product and the key in two. Any gradient but the query's
// passes through the state, which is in all three.
// CHECK-LABEL: @delta_rule_backward
//  CHECK-NEXT:   delta_rule in all: 7200; training 7200
//  CHECK-NEXT:   delta_rule in q: 1200;
//  CHECK-NEXT:   delta_rule in k: 6000;
//  CHECK-NEXT:   delta_rule in beta: 3600;
// MEGATRON-LABEL: @delta_rule_backward
//  MEGATRON-NEXT:   delta_rule in all: 9600;
func.func @delta_rule_backward(%k: !qk, %v: !v, %g: !gate) -> (!qk, !qk, !v, !qk, !qk, !gate) {
  %all:5 = gdn.gated_delta_rule_backward #gdn.determinism<det> %k, %k, %v, %g, %g, %v {gdn.part = "all"} : !qk, !qk, !v, !gate, !gate
  %dq:5 = gdn.gated_delta_rule_backward #gdn.determinism<det> %k, %k, %v, %g, %g, %v {gdn.part = "q"} : !qk, !qk, !v, !gate, !gate
  %dk:5 = gdn.gated_delta_rule_backward #gdn.determinism<det> %k, %k, %v, %g, %g, %v {gdn.part = "k"} : !qk, !qk, !v, !gate, !gate
  %dbeta:5 = gdn.gated_delta_rule_backward #gdn.determinism<det> %k, %k, %v, %g, %g, %v {gdn.part = "beta"} : !qk, !qk, !v, !gate, !gate
  return %all#0, %all#1, %all#2, %dq#0, %dk#1, %dbeta#4 : !qk, !qk, !v, !qk, !qk, !gate
}
