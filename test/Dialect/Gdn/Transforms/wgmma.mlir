// RUN: gdn-opt %s --gdn-select-schedule="target=sm_90a schedule=wgmma" --split-input-file --verify-diagnostics | FileCheck %s
// RUN: not gdn-opt %s --gdn-select-schedule="target=sm_100 schedule=wgmma" --split-input-file 2>&1 | FileCheck %s --check-prefix=LATER
// RUN: not gdn-opt %s --gdn-select-schedule="target=sm_90a schedule=simd" --split-input-file 2>&1 | FileCheck %s --check-prefix=BOTH

// LATER: error: sm_100 has no schedule 'wgmma'; it has 'mma'{{$}}
//  BOTH: error: sm_90a has no schedule 'simd'; it has 'mma' and 'wgmma'

!q = tensor<?x?x2x128xbf16>
!wide = tensor<?x?x2x128xf32>
!g = tensor<?x?x2xf32>

// CHECK: #gdn.schedule<wgmma, chunk = 64, slice = 128, stages = 2>
// CHECK: #gdn.schedule<mma,
// CHECK: #gdn.schedule<mma,
func.func @where_it_suits(%q: !q, %wide: !wide, %g: !g) {
  %a = gdn.chunk_gated_delta_rule #gdn.determinism<det> %q, %q, %q, %g, %g : !q, !q, !q, !g, !g -> !q
  %b = gdn.chunk_gated_delta_rule #gdn.determinism<det> %wide, %wide, %wide, %g, %g : !wide, !wide, !wide, !g, !g -> !wide
  %c = gdn.recurrent_gated_delta_rule #gdn.determinism<det> %q, %q, %q, %g, %g : !q, !q, !q, !g, !g -> !q
  return
}

// -----

!q = tensor<?x?x2x32xbf16>
!g = tensor<?x?x2xf32>

func.func @small_heads(%q: !q, %g: !g) {
  // expected-error @below {{has a 'wgmma' schedule, which is only for the chunked delta rule in 16 bits}}
  %o = gdn.chunk_gated_delta_rule #gdn.determinism<det> %q, %q, %q, %g, %g
      {schedule = #gdn.schedule<wgmma, chunk = 64, slice = 64, stages = 2>} : !q, !q, !q, !g, !g -> !q
  return
}

// -----

!q = tensor<?x?x2x64xbf16>
!g = tensor<?x?x2xf32>

func.func @short_chunk(%q: !q, %g: !g) {
  // expected-error @below {{needs a 'chunk' of 64 and a 'slice' of 64 or 128 for 'wgmma', got 32 and 64}}
  %o = gdn.chunk_gated_delta_rule #gdn.determinism<det> %q, %q, %q, %g, %g
      {schedule = #gdn.schedule<wgmma, chunk = 32, slice = 64, stages = 2>} : !q, !q, !q, !g, !g -> !q
  return
}
