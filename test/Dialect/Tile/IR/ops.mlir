// RUN: gdn-opt %s | gdn-opt | FileCheck %s
// RUN: gdn-opt %s --mlir-print-op-generic | gdn-opt | FileCheck %s
// RUN: gdn-opt %s --emit-bytecode | gdn-opt | FileCheck %s

// CHECK-LABEL: tile.kernel @defaults(
tile.kernel @defaults(%x: memref<?xf32>, %o: memref<?xf32>) {
}

// CHECK-LABEL: tile.kernel @no_arguments(
tile.kernel @no_arguments() {
  // CHECK: tile.program_id 2
  %id = tile.program_id 2
}

// CHECK-LABEL: tile.kernel @options(
tile.kernel @options(
    // CHECK-SAME: memref<?x64xbf16, strided<[?, 1], offset: ?>> {tile.alignment = 16 : i64}
    %x: memref<?x64xbf16, strided<[?, 1], offset: ?>> {tile.alignment = 16},
    // CHECK-SAME: index {tile.own_length}, %{{.+}}: f32)
    %length: index {tile.own_length}, %scale: f32)
    // CHECK-SAME: attributes {mirror, nondet, stages = 8 : i32, warps = 16 : i32}
    attributes {mirror, nondet, stages = 8 : i32, warps = 16 : i32} {
}

// CHECK-LABEL: tile.kernel @spans(
tile.kernel @spans(%edges: memref<?xi64>) {
  // CHECK: tile.program_id 0
  %slot = tile.program_id 0
  // CHECK: tile.find_piece %{{.+}}[%{{.+}}] size 64 : memref<?xi64>
  %span, %piece = tile.find_piece %edges[%slot] size 64 : memref<?xi64>
  // CHECK: tile.span %{{.+}}[%{{.+}}] : memref<?xi64>
  %start, %length = tile.span %edges[%span] : memref<?xi64>
}

// CHECK-LABEL: tile.kernel @slots(
tile.kernel @slots(%slots: memref<?xi32>, %n: index) {
  // CHECK: tile.pool_slot %{{.+}}[%{{.+}}] : memref<?xi32>
  %slot = tile.pool_slot %slots[%n] : memref<?xi32>
}

// CHECK-LABEL: func @pool(
//  CHECK-SAME:   memref<?x16xf32> {tile.in_place}
func.func @pool(%pool: memref<?x16xf32> {tile.in_place}, %slots: memref<?xi64>, %rows: index) {
  // CHECK: tile.require_slots %{{.+}}, %{{.+}} : memref<?xi64>
  tile.require_slots %slots, %rows : memref<?xi64>
  // CHECK: tile.require_nonnegative %{{.+}} : memref<?xi64>
  tile.require_nonnegative %slots : memref<?xi64>
  return
}

// CHECK-LABEL: tile.kernel @memory(
tile.kernel @memory(%x: memref<?x4x?xbf16>, %n: memref<?xi64>, %sum: memref<?xf32>, %f: f32, %i: index) {
  // CHECK: tile.load %{{.+}}[%{{.+}}, %{{.+}}, %{{.+}}] along [0, 2] : memref<?x4x?xbf16> -> tensor<16x48xbf16>
  %a = tile.load %x[%i, %i, %i] along [0, 2] : memref<?x4x?xbf16> -> tensor<16x48xbf16>
  // CHECK: tile.load %{{.+}}[%{{.+}}] along [0] valid{{ ?}}[%{{.+}}] : memref<?xi64> -> tensor<32xi64>
  %b = tile.load %n[%i] along [0] valid [%i] : memref<?xi64> -> tensor<32xi64>
  // CHECK: tile.store %{{.+}}, %{{.+}}[%{{.+}}, %{{.+}}, %{{.+}}] along [1, 2] valid{{ ?}}[%{{.+}}, %{{.+}}] : tensor<16x48xbf16> -> memref<?x4x?xbf16>
  tile.store %a, %x[%i, %i, %i] along [1, 2] valid [%i, %i] : tensor<16x48xbf16> -> memref<?x4x?xbf16>
  // CHECK: tile.store %{{.+}}, %{{.+}}[%{{.+}}] along [0] : tensor<32xi64> -> memref<?xi64>
  tile.store %b, %n[%i] along [0] : tensor<32xi64> -> memref<?xi64>
  // CHECK: tile.splat %{{.+}} : tensor<16xf32>
  %c = tile.splat %f : tensor<16xf32>
  // CHECK: tile.atomic_add %{{.+}}, %{{.+}}[%{{.+}}] along [0] : tensor<16xf32> -> memref<?xf32>
  tile.atomic_add %c, %sum[%i] along [0] : tensor<16xf32> -> memref<?xf32>
  // CHECK: tile.atomic_add %{{.+}}, %{{.+}}[%{{.+}}] along [0] valid{{ ?}}[%{{.+}}] : tensor<16xf32> -> memref<?xf32>
  tile.atomic_add %c, %sum[%i] along [0] valid [%i] : tensor<16xf32> -> memref<?xf32>
}

// CHECK-LABEL: func.func @arithmetic(
func.func @arithmetic(%a: tensor<16x32xf16>, %acc: tensor<16x16xf32>, %flag: i1) -> (f32, tensor<32x16xi1>) {
  // CHECK: tile.transpose %{{.+}} : tensor<16x32xf16>
  %b = tile.transpose %a : tensor<16x32xf16>
  // CHECK: tile.dot %{{.+}}, %{{.+}}, %{{.+}} : tensor<16x32xf16>, tensor<32x16xf16> -> tensor<16x16xf32>
  %c = tile.dot %a, %b, %acc : tensor<16x32xf16>, tensor<32x16xf16> -> tensor<16x16xf32>
  // CHECK: tile.tri_inverse %{{.+}} : tensor<16x16xf32>
  %exact = tile.tri_inverse %c : tensor<16x16xf32>
  // CHECK: tile.tri_inverse %{{.+}} {tf32} : tensor<16x16xf32>
  %rough = tile.tri_inverse %c {tf32} : tensor<16x16xf32>
  // CHECK: tile.reduce add %{{.+}} axis 1 : tensor<16x16xf32>
  %sums = tile.reduce add %exact axis 1 : tensor<16x16xf32>
  // CHECK: tile.cumsum %{{.+}} : tensor<16xf32>
  %running = tile.cumsum %sums : tensor<16xf32>
  // CHECK: tile.reduce max %{{.+}} axis 0 : tensor<16xf32>
  %largest = tile.reduce max %running axis 0 : tensor<16xf32>
  // CHECK: tile.iota : tensor<32xi32>
  %i = tile.iota : tensor<32xi32>
  // CHECK: tile.broadcast %{{.+}} axis 1 : tensor<32xi32> -> tensor<32x16xi32>
  %rows = tile.broadcast %i axis 1 : tensor<32xi32> -> tensor<32x16xi32>
  // CHECK: tile.broadcast %{{.+}} axis 0 : tensor<32xi32> -> tensor<16x32xi32>
  %columns = tile.broadcast %i axis 0 : tensor<32xi32> -> tensor<16x32xi32>
  // CHECK: tile.splat %{{.+}} : tensor<32x16xi1>
  %mask = tile.splat %flag : tensor<32x16xi1>
  return %largest, %mask : f32, tensor<32x16xi1>
}

// CHECK-LABEL: func.func @host(
func.func @host(
    // CHECK-SAME: memref<?xf32> {tile.name = "x", tile.strided}
    %x: memref<?xf32> {tile.name = "x", tile.strided}, %cu: memref<?xi32>, %n: index, %m: index)
    // CHECK-SAME: -> (memref<?xf32> {tile.name = "o"})
    -> (memref<?xf32> {tile.name = "o"}) {
  // CHECK: tile.require eq %{{.+}}, %{{.+}}, "as many"
  tile.require eq %n, %m, "as many"
  // CHECK: tile.require le %{{.+}}, %{{.+}}, "no more"
  tile.require le %n, %m, "no more"
  // CHECK: tile.require_boundaries %{{.+}}, %{{.+}} : memref<?xi32>
  tile.require_boundaries %cu, %n : memref<?xi32>
  // CHECK: tile.workspace(%{{.+}}) : memref<?xf32>
  %o = tile.workspace(%n) : memref<?xf32>
  // CHECK: tile.workspace() : memref<4xi64>
  %fixed = tile.workspace() : memref<4xi64>
  // CHECK: tile.workspace(%{{.+}}, %{{.+}}) : memref<?x4x?xf16>
  %two = tile.workspace(%n, %m) : memref<?x4x?xf16>
  // CHECK: tile.launch @no_arguments grid(%{{.+}}) ()
  tile.launch @no_arguments grid(%n) ()
  // CHECK: tile.launch @defaults grid(%{{.+}}, %{{.+}}, %{{.+}}) (%{{.+}}, %{{.+}}) : memref<?xf32>, memref<?xf32>
  tile.launch @defaults grid(%n, %m, %n) (%x, %o) : memref<?xf32>, memref<?xf32>
  return %o : memref<?xf32>
}
