// The backward of Qwen3.5's convolution, with every option, stays in registers
// and moves its rows 16 bytes at a time.
// RUN: gdn-opt %s --target=sm_80 --emit=ptx --resource-usage -o %t.ptx 2> %t.log
// RUN: FileCheck %s --check-prefix=USAGE < %t.log
// RUN: FileCheck %s --implicit-check-not=.local --implicit-check-not=atom. --implicit-check-not=red.global < %t.ptx

// USAGE-COUNT-5: {{ }}0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads
//     USAGE-NOT: spill

// Three rows before the chunk and the bias; then x and dy for the first four tokens and for the next four, and dx.
//    CHECK-LABEL: .entry {{.*}}conv_backward(
//  CHECK-COUNT-4: ld.global.v4.b32
// CHECK-COUNT-16: cp.async.cg.shared.global
//  CHECK-COUNT-4: st.global.v4.b32
//    CHECK-LABEL: .entry {{.*}}conv_backward_add(
!x = tensor<1x?x8192xbf16>
!w = tensor<8192x4xbf16>
!b = tensor<8192xbf16>
!s = tensor<?x8192x3xbf16>
func.func @backward(%x: !x, %w: !w, %dy: !x, %b: !b, %s: !s, %ds: !s, %cu: tensor<?xi32>) -> (!x, !w, !b, !s) {
  %d:4 = gdn.causal_conv1d_backward #gdn.determinism<det> %x, %w, %dy bias(%b : !b)
      initial_state(%s : !s) d_final_state(%ds : !s) cu_seqlens(%cu : tensor<?xi32>) {silu} : !x, !w
  return %d#0, %d#1, %d#2, %d#3 : !x, !w, !b, !s
}
