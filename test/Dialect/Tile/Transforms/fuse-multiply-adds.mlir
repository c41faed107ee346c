// RUN: gdn-opt %s --pass-pipeline='builtin.module(tile.kernel(tile-fuse-multiply-adds))' \
// RUN:   | FileCheck %s --implicit-check-not=math.fma --implicit-check-not=tile.fuse

// CHECK-LABEL: @fused(
//  CHECK-SAME:   %[[A:.*]]: f32, %[[B:.*]]: f32)
//  CHECK-NEXT:   %[[X:.*]] = math.fma %[[A]], %[[B]], %[[A]] {tile.role = "aux"}
//  CHECK-NEXT:   %[[N:.*]] = arith.negf %[[B]]
//  CHECK-NEXT:   %[[Y:.*]] = math.fma %[[X]], %[[N]], %[[A]]
//  CHECK-NEXT:   %[[M:.*]] = arith.negf %[[A]]
//  CHECK-NEXT:   math.fma %[[Y]], %[[B]], %[[M]]
//  CHECK-NEXT:   arith.mulf
tile.kernel @fused(%a: f32, %b: f32) attributes {tile.fuse} {
  %p = arith.mulf %a, %b : f32
  %x = arith.addf %p, %a {tile.role = "aux"} : f32
  %q = arith.mulf %x, %b : f32
  %y = arith.subf %a, %q : f32
  %r = arith.mulf %y, %b : f32
  %z = arith.subf %r, %a : f32
  %used_twice = arith.mulf %z, %b : f32
  %sum = arith.addf %used_twice, %used_twice : f32
}

// CHECK-LABEL: @not_asked(
tile.kernel @not_asked(%a: f32, %b: f32) attributes {nondet} {
  %p = arith.mulf %a, %b : f32
  %x = arith.addf %p, %a : f32
}
