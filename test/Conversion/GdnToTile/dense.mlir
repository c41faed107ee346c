// RUN: gdn-opt %s --target=sm_80 --emit=tile --split-input-file | FileCheck %s
// RUN: gdn-opt %s --target=cpu --emit=tile --split-input-file -o %t

// The bias starts the sum, which is rounded once. 250000 is 1954 slices of 128.
//       CHECK: tile.kernel @linear
//       CHECK:   %[[BIAS:.+]] = tile.broadcast {{.*}} axis 0
//       CHECK:   %[[SUM:.+]] = scf.for {{.*}} to %c75 step %c64 iter_args(%{{.+}} = %[[BIAS]])
//       CHECK:     tile.dot {{.*}} : tensor<64x64xbf16>, tensor<64x128xbf16> -> tensor<64x128xf32>
//       CHECK:   arith.truncf %[[SUM]]
//       CHECK: tile.launch @linear grid(%c1954,
!x = tensor<?x?x75xbf16>
!w = tensor<250000x75xbf16>
!y = tensor<?x?x250000xbf16>
func.func @logits(%x: !x, %w: !w, %b: tensor<250000xf32>) -> !y {
  %y = gdn.linear #gdn.determinism<det> %x, %w bias(%b : tensor<250000xf32>) : !x, !w -> !y
  return %y : !y
}

// -----

// The mask is a comparison of positions: no score is added to or clipped, and
// the only buffer is the output. Both lengths may bound the walk.
//       CHECK: tile.kernel @attention(
//  CHECK-SAME:     index {tile.own_length}{{.*}}index {tile.own_length}
//       CHECK:   scf.for
//       CHECK:     %[[PRODUCTS:.+]] = tile.dot
//  CHECK-NEXT:     %[[SCORES:.+]] = arith.mulf %[[PRODUCTS]]
//   CHECK-NOT:     {{arith.addf|arith.minimumf|arith.maximumf}}
//       CHECK:     %[[SEEN:.+]] = arith.andi {{.*}} : tensor<64x64xi1>
//  CHECK-NEXT:     %[[KEPT:.+]] = arith.select %[[SEEN]], %[[SCORES]], {{.*}} tensor<64x64xf32>
//  CHECK-NEXT:     tile.reduce max %[[KEPT]]
//   CHECK-NOT:     arith.minimumf
//       CHECK: func.func @half
//       CHECK:   tile.require le {{.*}} "'arg0' cannot have more tokens than 'arg1'"
//       CHECK:   tile.require le %{{.+}}, %c1000000000, "'arg1' has too many tokens for attention"
//       CHECK:   tile.workspace({{.*}}) : memref<?x?x4x72xf16>
//   CHECK-NOT:   tile.workspace
//       CHECK:   return
!q = tensor<?x?x4x72xf16>
!k = tensor<?x?x2x72xf16>
func.func @half(%q: !q, %k: !k) -> !q {
  %o = gdn.attention #gdn.determinism<det> #gdn.mask<causal, window = 100> %q, %k, %k : !q, !k, !k -> !q
  return %o : !q
}

// -----

// The walk never reads the caller's spans or boundaries, and f32 is not narrowed.
//       CHECK: tile.kernel @attention_spans
//       CHECK: tile.kernel @attention({{.*}}memref<?xi32> {tile.alignment = {{[0-9]+}} : i64, tile.own_length}
//   CHECK-NOT:   arith.truncf
//       CHECK: func.func @images
//       CHECK:   tile.require_spans %arg2
//       CHECK:   tile.launch @attention grid
//   CHECK-NOT:     {{%arg[12]}}
//       CHECK:   return
!q = tensor<1x?x1x32xf32>
func.func @images(%q: !q, %cu: tensor<?xi64>, %spans: tensor<?x2xi64>) -> !q {
  %o = gdn.attention #gdn.determinism<det> #gdn.mask<causal> %q, %q, %q
      cu_seqlens(%cu : tensor<?xi64>) spans(%spans : tensor<?x2xi64>) : !q, !q, !q -> !q
  return %o : !q
}

// -----

// Wide keys are multiplied in steps, and wide values take two programs a head.
//       CHECK: tile.kernel @attention(
//  CHECK-SAME:     nondet
//       CHECK:   scf.for {{.*}} tensor<64x256xf32>)
//       CHECK:     scf.for {{.*}} to %c576 step %c64
//       CHECK: tile.launch @attention grid(%c6,
!q = tensor<?x?x3x576xbf16>
!v = tensor<?x?x3x512xbf16>
func.func @wide(%q: !q, %v: !v) -> !v {
  %o = gdn.attention #gdn.determinism<nondet> #gdn.mask<bidirectional> %q, %q, %v : !q, !q, !v -> !v
  return %o : !v
}
