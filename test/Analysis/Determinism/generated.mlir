// The verifier, which is part of `--emit=tile`, accepts the examples and what
// the builders emit.

// RUN: gdn-opt %examples/tile_matmul.mlir --tile-verify-determinism -o %t
// RUN: gdn-opt %examples/tile_rmsnorm.mlir --tile-verify-determinism -o %t
// RUN: gdn-opt %examples/qwen35_mixer.mlir --target=cpu --emit=tile -o %t
// RUN: gdn-opt %examples/qwen35_mixer.mlir --target=sm_80 --emit=tile -o %t
// RUN: gdn-opt %s --target=cpu --emit=tile -o %t
// RUN: gdn-opt %s --target=sm_80 --emit=tile -o %t

// It refuses the same kernels without the word on lengths, or without extents.

// RUN: sed 's/ {tile.own_length}//' %t | not gdn-opt --tile-verify-determinism 2>&1 \
// RUN:   | FileCheck %s --check-prefix=UNMARKED
// UNMARKED: determinism rule 4: a loop in @delta_rule_scan carries a float sum

// RUN: sed -E 's/valid ?\[[^]]*\]//' %t | not gdn-opt --tile-verify-determinism 2>&1 \
// RUN:   | FileCheck %s --check-prefix=UNCUT
// UNCUT: determinism rule 2: programs that differ along grid axis 1 may store to one element of argument {{[0-9]+}} ('result0') of @delta_rule_scan

!keys = tensor<?x?x2x40xf16>
!values = tensor<?x?x6x200xf16>
!gates = tensor<?x?x6xf32>
!state = tensor<?x6x40x200xf32>

func.func @batch(%q: !keys, %k: !keys, %v: !values, %g: !gates, %h: !state) -> (!values, !state) {
  %o, %state = gdn.chunk_gated_delta_rule #gdn.determinism<det> %q, %k, %v, %g, %g
      initial_state(%h : !state) : !keys, !keys, !values, !gates, !gates -> !values, !state
  return %o, %state : !values, !state
}

func.func @packed(%q: !keys, %k: !keys, %v: !values, %g: !gates, %cu: tensor<?xi64>) -> (!values, !state) {
  %o, %state = gdn.chunk_gated_delta_rule #gdn.determinism<det> %q, %k, %v, %g, %g
      cu_seqlens(%cu : tensor<?xi64>) : !keys, !keys, !values, !gates, !gates -> !values, !state
  return %o, %state : !values, !state
}

!tokens = tensor<?x?x5000xbf16>
!weight = tensor<5000x8xbf16>
!past = tensor<?x5000x9xbf16>

func.func @conv_batch(%x: !tokens, %w: !weight, %h: !past) -> (!tokens, !past) {
  %y, %state = gdn.causal_conv1d #gdn.determinism<det> %x, %w initial_state(%h : !past) {silu}
      : !tokens, !weight -> !tokens, !past
  return %y, %state : !tokens, !past
}

func.func @conv_packed(%x: !tokens, %w: !weight, %h: !past, %cu: tensor<?xi32>) -> (!tokens, !past) {
  %y, %state = gdn.causal_conv1d #gdn.determinism<det> %x, %w initial_state(%h : !past)
      cu_seqlens(%cu : tensor<?xi32>) : !tokens, !weight -> !tokens, !past
  return %y, %state : !tokens, !past
}
