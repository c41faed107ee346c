// RUN: gdn-opt %s | gdn-opt | FileCheck %s
// RUN: gdn-opt %s --mlir-print-op-generic | gdn-opt | FileCheck %s

!x = tensor<?x?x75xf16>
!w = tensor<250000x75xf16>
!y = tensor<?x?x250000xf16>

// CHECK-LABEL: func @linear
func.func @linear(%x: !x, %w: !w, %b: tensor<250000xf32>) -> (!y, !y) {
  // CHECK: gdn.linear #gdn.determinism<det> %arg0, %arg1 : tensor<?x?x75xf16>, tensor<250000x75xf16> -> tensor<?x?x250000xf16>
  %plain = gdn.linear #gdn.determinism<det> %x, %w : !x, !w -> !y
  // CHECK: gdn.linear #gdn.determinism<nondet> %arg0, %arg1 bias(%arg2 : tensor<250000xf32>) :
  %biased = gdn.linear #gdn.determinism<nondet> %x, %w bias(%b : tensor<250000xf32>) : !x, !w -> !y
  return %plain, %biased : !y, !y
}

!q = tensor<1x?x6x576xbf16>
!k = tensor<1x?x2x576xbf16>
!v = tensor<1x?x2x37xbf16>
!o = tensor<1x?x6x37xbf16>

// CHECK-LABEL: func @attention
func.func @attention(%q: !q, %k: !k, %v: !v, %scale: f32, %cu: tensor<?xi64>, %spans: tensor<?x2xi32>) -> (!o, !o, !o) {
  // CHECK: gdn.attention #gdn.determinism<det> #gdn.mask<causal> %arg0, %arg1, %arg2 :
  %plain = gdn.attention #gdn.determinism<det> #gdn.mask<causal, window = 0> %q, %k, %v : !q, !k, !v -> !o
  // CHECK: #gdn.mask<bidirectional, window = 8, chunk = 100>
  %local = gdn.attention #gdn.determinism<det> #gdn.mask<bidirectional, chunk = 100, window = 8> %q, %k, %v
      : !q, !k, !v -> !o
  // CHECK: #gdn.mask<causal, chunk = 8192> %arg0, %arg1, %arg2 scale(%arg3) cu_seqlens(%arg4 : tensor<?xi64>) spans(%arg5 : tensor<?x2xi32>) :
  %full = gdn.attention #gdn.determinism<det> #gdn.mask<causal, chunk = 8192> %q, %k, %v
      spans(%spans : tensor<?x2xi32>) cu_seqlens(%cu : tensor<?xi64>) scale(%scale) : !q, !k, !v -> !o
  return %plain, %local, %full : !o, !o, !o
}
