// RUN: gdn-opt %s --cpu-expand-math \
// RUN:   | FileCheck %s --implicit-check-not=math.exp --implicit-check-not=math.log1p --implicit-check-not=math.rsqrt

//   CHECK-LABEL: @exp
//         CHECK:   arith.shli {{.*}} : vector<8xi32>
// CHECK-COUNT-8:   math.fma {{.*}} : vector<8xf32>
//    CHECK-NEXT:   %[[R:.+]] = arith.mulf
//    CHECK-NEXT:   return %[[R]]
func.func @exp(%x: vector<8xf32>) -> vector<8xf32> {
  %r = math.exp %x : vector<8xf32>
  return %r : vector<8xf32>
}

// CHECK-LABEL: @log1p
//       CHECK:   arith.shrsi {{.*}} : i32
//       CHECK:   math.fma {{.*}} : f32
func.func @log1p(%x: f32) -> f32 {
  %r = math.log1p %x : f32
  return %r : f32
}

// CHECK-LABEL: @rsqrt
//   CHECK-DAG:   %[[ONE:.+]] = arith.constant 1.0
//   CHECK-DAG:   %[[ROOT:.+]] = math.sqrt
//       CHECK:   arith.divf %[[ONE]], %[[ROOT]] : f32
func.func @rsqrt(%x: f32) -> f32 {
  %r = math.rsqrt %x : f32
  return %r : f32
}

// A sigmoid's negation and addition cost nothing.
//   CHECK-LABEL: @sigmoid
//         CHECK:   arith.constant -1.44269502
//     CHECK-NOT:   arith.divf
//         CHECK:   arith.shli
// CHECK-COUNT-8:   math.fma
//         CHECK:   %[[SUM:.+]] = math.fma
//         CHECK:   arith.divf %{{.+}}, %[[SUM]]
func.func @sigmoid(%x: f32) -> f32 {
  %one = arith.constant 1.0 : f32
  %minus = arith.negf %x : f32
  %exp = math.exp %minus : f32
  %sum = arith.addf %exp, %one : f32
  %r = arith.divf %one, %sum : f32
  return %r : f32
}
