// RUN: gdn-opt %s --target=sm_80 --emit=cuda | FileCheck %s
// RUN: not gdn-opt %s --convert-tilegpu-to-emitc 2>&1 | FileCheck %s --check-prefix=EARLY

// EARLY: error: run tilegpu's passes first

// CHECK: using [[LAYOUT:Layout[0-9]+]] = Map<Bases<1, 2>, Bases<4, 8, 16, 32, 64>>;

// Nothing of the name but letters and digits becomes code. The parameters are the
// address, the dynamic size, the scalar, three extents and the first program.
//      CHECK: extern "C" __global__ __launch_bounds__(32, 1) void gdn0_scale___x__(
// CHECK-SAME:   float* [[X:v[0-9]+]], Index [[N:v[0-9]+]], float v3, Index v4, Index v5, Index v6, Index v7)
//      CHECK:   splat(v{{[0-9]+}}, __uint_as_float(0x7f800000u));
//      CHECK:   getWindow<1, 128>([[X]], 0, 0, 1, 1, [[N]])
// A length that is not known to be a multiple of 4 rules out vectors.
// CHECK-NEXT:   float [[T:v[0-9]+]][4];
// CHECK-NEXT:   loadGlobal<[[LAYOUT]], 1>([[T]],
//      CHECK:   arith::mulf(v{{[0-9]+}}, [[T]],
//      CHECK:   storeGlobal<[[LAYOUT]], 4>(
//  CHECK-NOT: host
tile.kernel @"scale(){x;}"(%x: memref<?x128xf32>, %factor: f32) attributes {warps = 1 : i32, nondet} {
  %c0 = arith.constant 0 : index
  %n = memref.dim %x, %c0 : memref<?x128xf32>
  %infinity = arith.constant dense<0x7F800000> : tensor<128xf32>
  %t = tile.load %x[%c0, %c0] along [1] valid [%n] : memref<?x128xf32> -> tensor<128xf32>
  %factors = tile.splat %factor : tensor<128xf32>
  %scaled = arith.mulf %t, %factors : tensor<128xf32>
  %sum = arith.addf %scaled, %infinity : tensor<128xf32>
  tile.store %sum, %x[%c0, %c0] along [1] : tensor<128xf32> -> memref<?x128xf32>
}

func.func @host(%factor: f32) {
  %c1 = arith.constant 1 : index
  %x = tile.workspace(%c1) : memref<?x128xf32>
  tile.launch @"scale(){x;}" grid(%c1) (%x, %factor) : memref<?x128xf32>, f32
  return
}
