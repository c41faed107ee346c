// RUN: gdn-opt %examples/qwen35_mixer.mlir --target=sm_90a --emit=tile | FileCheck %s --check-prefixes=CHECK,GPU
// RUN: gdn-opt %examples/qwen35_mixer.mlir --target=cpu --emit=tile | FileCheck %s --check-prefixes=CHECK,CPU

//       CHECK: tile.kernel @check_boundaries(
//   CHECK-NOT: tile.kernel @check_boundaries
//       CHECK: tile.kernel @conv(
//   CHECK-NOT: tile.kernel @check_boundaries

// Two products and the inverse in parallel, and five in the serial walk. Their
// further terms, and the accurate inverse, are in rare branches.
//         GPU: tile.kernel @delta_rule_prepare(
// GPU-COUNT-2:   tile.dot {{.*}} : tensor<64x128xbf16>, tensor<128x64xbf16>
//         GPU:   tile.tri_inverse %{{[^ ]+}} {tf32} :
//         GPU:   scf.if
//         GPU:     tile.tri_inverse %{{[^ ]+}} {tile.again
//         GPU:   } {tile.rare}
//         GPU: tile.kernel @delta_rule_scan(
//         GPU:   scf.for {{.*}} -> (tensor<128x128xf32>)
// GPU-COUNT-4:     } {tile.rare}

// One kernel, whose only rounding is that of the output.
//         CPU: tile.kernel @delta_rule(
//     CPU-NOT:   arith.truncf
// CPU-COUNT-6:   tile.dot {{.*}}xf32> ->
//    CPU-NEXT:   arith.addf
//    CPU-NEXT:   {{arith.truncf|tile.transpose}}
//         CPU:   tile.dot {{.*}}xf32> ->

// q, k and v are views of the convolution's output.
//         CHECK: func.func @qwen35_mixer(%{{.+}}: memref<1x?x6144xbf16, strided<[?, ?, 1]>> {tile.name = "x"}
//         CHECK:   tile.require_boundaries
//         CHECK:   %[[Y:.+]] = tile.workspace(%{{.+}}) : memref<1x?x6144xbf16>
//         CHECK:   memref.subview %[[Y]][0, 0, 0]
//         CHECK:   memref.subview %[[Y]][0, 0, 2048]
//         CHECK:   memref.subview %[[Y]][0, 0, 4096]
//         CHECK:   tile.require eq {{.*}} "'a' needs as many tokens as 'x'"
//         CHECK:   tile.require eq {{.*}} "'b' needs as many tokens as 'x'"
