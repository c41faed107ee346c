// RUN: gdn-opt %s --gdn-select-schedule=target=cpu | FileCheck %s --check-prefix=CPU
// RUN: gdn-opt %s --gdn-select-schedule=target=sm_80 | FileCheck %s --check-prefix=A100
// RUN: gdn-opt %s --gdn-select-schedule=target=sm_90a | FileCheck %s --check-prefix=LARGE
// RUN: gdn-opt %s --gdn-select-schedule=target=sm_86 | FileCheck %s --check-prefix=SMALL
// RUN: not gdn-opt %s --gdn-select-schedule="target=sm_80 schedule=simd" 2>&1 | FileCheck %s --check-prefix=FAMILY
// RUN: not gdn-opt %s --gdn-select-schedule=target=sm_75 2>&1 | FileCheck %s --check-prefix=OLD

// FAMILY: error: sm_80 has no schedule 'simd'; it has 'mma'
// OLD: error: {{.*}}sm_75

!qk = tensor<?x?x2x128xbf16>
!odd = tensor<?x?x2x100xf32>
!gate = tensor<?x?x2xf32>

func.func @schedules(%q: !qk, %odd: !odd, %g: !gate, %x: tensor<?x?x6144xbf16>, %w: tensor<6144x4xbf16>) {
  // 99 KB of shared memory do not hold two stages of the longer chunk.
  //   CPU: #gdn.schedule<simd, chunk = 16, slice = 128, stages = 1>
  // LARGE: #gdn.schedule<mma, chunk = 64, slice = 128, stages = 2>
  //  A100: #gdn.schedule<mma, chunk = 64, slice = 128, stages = 2>
  // SMALL: #gdn.schedule<mma, chunk = 32, slice = 128, stages = 2>
  %0 = gdn.chunk_gated_delta_rule #gdn.determinism<det> %q, %q, %q, %g, %g : !qk, !qk, !qk, !gate, !gate -> !qk
  //   CPU: #gdn.schedule<simd, chunk = 16, slice = 112, stages = 1>
  //  A100: #gdn.schedule<mma, chunk = 32, slice = 64, stages = 2>
  %1 = gdn.chunk_gated_delta_rule #gdn.determinism<det> %odd, %odd, %odd, %g, %g : !odd, !odd, !odd, !gate, !gate -> !odd
  //   CPU: gdn.causal_conv1d {{.*}}#gdn.schedule<simd,
  //  A100: gdn.causal_conv1d {{.*}}#gdn.schedule<mma, chunk = 64, slice = 1024, stages = 2>
  %2 = gdn.causal_conv1d #gdn.determinism<det> %x, %w : tensor<?x?x6144xbf16>, tensor<6144x4xbf16> -> tensor<?x?x6144xbf16>
  return
}
