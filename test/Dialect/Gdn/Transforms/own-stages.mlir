// An author's schedule keeps its chunk and its slice, and as many stages as fit.

// RUN: gdn-opt %s --gdn-select-schedule=target=sm_80 | FileCheck %s --check-prefix=A100
// RUN: gdn-opt %s --gdn-select-schedule=target=sm_90a | FileCheck %s --check-prefix=LARGE
// RUN: gdn-opt %s --target=sm_80 --emit=cuda -o /dev/null

!qk = tensor<?x?x2x128xf16>
!gate = tensor<?x?x2xf32>

//  A100-COUNT-2: #gdn.schedule<mma, chunk = 64, slice = 128, stages = 1>
// LARGE-COUNT-2: #gdn.schedule<mma, chunk = 64, slice = 128, stages = 2>
func.func @own(%q: !qk, %g: !gate) -> (!qk, !qk) {
  %o = gdn.chunk_gated_delta_rule #gdn.determinism<det> %q, %q, %q, %g, %g
      {schedule = #gdn.schedule<mma, chunk = 64, slice = 128, stages = 2>} : !qk, !qk, !qk, !gate, !gate -> !qk
  %d:5 = gdn.gated_delta_rule_backward #gdn.determinism<det> %q, %q, %q, %g, %g, %q
      {schedule = #gdn.schedule<mma, chunk = 64, slice = 128, stages = 2>} : !qk, !qk, !qk, !gate, !gate
  return %o, %d#0 : !qk, !qk
}
