// RUN: split-file %s %t
// DEFINE: %{run} = gdn run --random --seq-lens 5 --check
// RUN: %{run} %t/dropped.mlir --device cpu | FileCheck %s
// RUN: %{run} %t/dropped.mlir --device emu:sm_80 | FileCheck %s
// RUN: %{run} %t/backwards.mlir --device cpu | grep ", ok"
// RUN: not %{run} %t/copy.mlir --device cpu 2>&1 | FileCheck %s --check-prefix=COPY

// CHECK-COUNT-3: , ok
// COPY: is reshaped in place, so the stride of dimension 2 must span

//--- dropped.mlir
// Slices that drop a leading, an inner and a last dimension, and keep a batch of 1.
!x = tensor<1x?x8xf32>
!w = tensor<8x2xf32>
func.func @dropped(%a: tensor<2x3x?x8xf32>, %b: tensor<1x?x3x8xf32>, %c: tensor<1x?x8x4xf32>, %w: !w) -> (!x, !x, !x) {
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %ta = tensor.dim %a, %c2 : tensor<2x3x?x8xf32>
  %tb = tensor.dim %b, %c1 : tensor<1x?x3x8xf32>
  %tc = tensor.dim %c, %c1 : tensor<1x?x8x4xf32>
  %leading = tensor.extract_slice %a[1, 2, 0, 0] [1, 1, %ta, 8] [1, 1, 1, 1] : tensor<2x3x?x8xf32> to !x
  %inner = tensor.extract_slice %b[0, 0, 2, 0] [1, %tb, 1, 8] [1, 1, 1, 1] : tensor<1x?x3x8xf32> to !x
  %last = tensor.extract_slice %c[0, 0, 0, 3] [1, %tc, 8, 1] [1, 1, 1, 1] : tensor<1x?x8x4xf32> to !x
  %0 = gdn.causal_conv1d #gdn.determinism<det> %leading, %w : !x, !w -> !x
  %1 = gdn.causal_conv1d #gdn.determinism<det> %inner, %w : !x, !w -> !x
  %2 = gdn.causal_conv1d #gdn.determinism<det> %last, %w : !x, !w -> !x
  return %0, %1, %2 : !x, !x, !x
}

//--- copy.mlir
// Half of each pair of rows has no single stride.
!x = tensor<1x5x8xf32>
!half = tensor<1x5x4xf32>
func.func @copy(%x: !x, %w: tensor<8x2xf32>, %w2: tensor<4x2xf32>) -> !half {
  %y = gdn.causal_conv1d #gdn.determinism<det> %x, %w : !x, tensor<8x2xf32> -> !x
  %pairs = tensor.expand_shape %y [[0], [1], [2, 3]] output_shape [1, 5, 2, 4] : !x into tensor<1x5x2x4xf32>
  %part = tensor.extract_slice %pairs[0, 0, 0, 1] [1, 5, 2, 2] [1, 1, 1, 1] : tensor<1x5x2x4xf32> to tensor<1x5x2x2xf32>
  %flat = tensor.collapse_shape %part [[0], [1], [2, 3]] : tensor<1x5x2x2xf32> into !half
  %z = gdn.causal_conv1d #gdn.determinism<det> %flat, %w2 : !half, tensor<4x2xf32> -> !half
  return %z : !half
}

//--- backwards.mlir
!x = tensor<1x5x8xf32>
func.func @backwards(%a: tensor<1x12x20xf32>, %w: tensor<8x2xf32>) -> !x {
  %x = tensor.extract_slice %a[0, 11, 19] [1, 5, 8] [1, -2, -1] : tensor<1x12x20xf32> to !x
  %y = gdn.causal_conv1d #gdn.determinism<det> %x, %w : !x, tensor<8x2xf32> -> !x
  return %y : !x
}
