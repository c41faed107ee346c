// RUN: gdn-opt %s --gdn-print-flops -o /dev/null | FileCheck %s

// A linear layer is 2 FLOPs here, and each product of the other ops too.
!x = tensor<1x1x1xf32>
!w = tensor<1x1xf32>
!h = tensor<1x1x1x1xf32>

// CHECK-LABEL: @weights
//  CHECK-NEXT:   linear in frozen_first: 2; training 2
//  CHECK-NEXT:   linear in frozen_second: 2; training 2
//  CHECK-NEXT:   linear in trained: 2; training 6
//  CHECK-NEXT:   linear in passing: 2; training 4
//  CHECK-NEXT:   linear in detached: 2; training 2
//  CHECK-NEXT:   linear in constant: 2; training 2
func.func @weights(%pixels: !x {gdn.frozen}, %frozen: !w {gdn.frozen}, %trained: !w) {
  %a = gdn.linear #gdn.determinism<det> %pixels, %frozen {gdn.part = "frozen_first"} : !x, !w -> !x
  %b = gdn.linear #gdn.determinism<det> %a, %frozen {gdn.part = "frozen_second"} : !x, !w -> !x
  %c = gdn.linear #gdn.determinism<det> %b, %trained {gdn.part = "trained"} : !x, !w -> !x
  %sum = arith.addf %pixels, %c : !x
  %d = gdn.linear #gdn.determinism<det> %sum, %frozen {gdn.part = "passing"} : !x, !w -> !x
  %detached = tensor.cast %d {gdn.frozen} : !x to !x
  gdn.linear #gdn.determinism<det> %detached, %frozen {gdn.part = "detached"} : !x, !w -> !x
  %ones = arith.constant dense<1.0> : !w
  gdn.linear #gdn.determinism<det> %pixels, %ones {gdn.part = "constant"} : !x, !w -> !x
  return
}

// The query's gradient passes through the scores, and the value's does not.
// CHECK-LABEL: @attention
//  CHECK-NEXT:   attention in none: 4; training 4
//  CHECK-NEXT:   attention in q: 4; training 8
//  CHECK-NEXT:   attention in v: 4; training 6
//  CHECK-NEXT:   attention in all: 4; training 12
func.func @attention(%no: !h {gdn.frozen}, %yes: !h) {
  gdn.attention #gdn.determinism<det> #gdn.mask<causal> %no, %no, %no {gdn.part = "none"} : !h, !h, !h -> !h
  gdn.attention #gdn.determinism<det> #gdn.mask<causal> %yes, %no, %no {gdn.part = "q"} : !h, !h, !h -> !h
  gdn.attention #gdn.determinism<det> #gdn.mask<causal> %no, %no, %yes {gdn.part = "v"} : !h, !h, !h -> !h
  gdn.attention #gdn.determinism<det> #gdn.mask<causal> %yes, %yes, %yes {gdn.part = "all"} : !h, !h, !h -> !h
  return
}

// CHECK-LABEL: @delta_rule
//  CHECK-NEXT:   delta_rule in none: 6; training 6
//  CHECK-NEXT:   delta_rule in q: 6; training 8
//  CHECK-NEXT:   delta_rule in state: 6; training 12
func.func @delta_rule(%no: !h {gdn.frozen}, %g: !x {gdn.frozen}, %yes: !h) {
  gdn.chunk_gated_delta_rule #gdn.determinism<det> %no, %no, %no, %g, %g {gdn.part = "none"} : !h, !h, !h, !x, !x -> !h
  gdn.chunk_gated_delta_rule #gdn.determinism<det> %yes, %no, %no, %g, %g {gdn.part = "q"} : !h, !h, !h, !x, !x -> !h
  gdn.chunk_gated_delta_rule #gdn.determinism<det> %no, %no, %no, %g, %g initial_state(%yes : !h) {gdn.part = "state"} : !h, !h, !h, !x, !x -> !h
  return
}

func.func private @layer(%x: !x, %w: !w) -> !x {
  %y = gdn.linear #gdn.determinism<det> %x, %w : !x, !w -> !x
  return %y : !x
}

func.func private @frozen_layer(%x: !x, %w: !w {gdn.frozen}) -> !x {
  %y = call @layer(%x, %w) : (!x, !w) -> !x
  return %y : !x
}

// One function counts differently at each call. In the loop only the first
// frozen layer comes before all trained ones.
// CHECK-LABEL: @layers
//  CHECK-NEXT:   linear in frozen: 20; training [[#2 + mul(9, 4)]]
//  CHECK-NEXT:   linear in trained: 20; training 60
//  CHECK-NEXT:   linear in after: 2; training 4
func.func @layers(%pixels: !x {gdn.frozen}, %w: !w) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c10 = arith.constant 10 : index
  %last = scf.for %i = %c0 to %c10 step %c1 iter_args(%x = %pixels) -> !x {
    %y = func.call @frozen_layer(%x, %w) {gdn.part = "frozen"} : (!x, !w) -> !x
    %z = func.call @layer(%y, %w) {gdn.part = "trained"} : (!x, !w) -> !x
    scf.yield %z : !x
  }
  call @frozen_layer(%last, %w) {gdn.part = "after"} : (!x, !w) -> !x
  return
}
