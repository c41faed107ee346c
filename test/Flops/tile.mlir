// RUN: gdn-opt %s --split-input-file --gdn-print-flops=seq-lens=20,0,50 -o /dev/null | FileCheck %s

// 70 rows are two blocks of 64. Each of a, b and c moves once.
// RUN: gdn-opt %examples/tile_matmul.mlir --gdn-print-flops=seq-lens=70 -o /dev/null | FileCheck %s --check-prefix=MATMUL
// MATMUL: forward: unknown, because 'tile.launch' at {{.*}} has executed FLOPs only
// MATMUL: executed: [[#mul(mul(2, 128), mul(256, 384))]]{{$}}
// MATMUL: least bytes: [[#mul(70, 512) + mul(256, 768) + mul(70, 1536)]]{{$}}

// RUN: gdn-opt %examples/tile_matmul.mlir --gdn-print-flops -o /dev/null | FileCheck %s --check-prefix=SYMBOLIC
// SYMBOLIC: executed: 12582912 * ceildiv(a.0, 64){{$}}

// RUN: gdn-opt %examples/tile_rmsnorm.mlir --gdn-print-flops=seq-lens=70 -o /dev/null | FileCheck %s --check-prefix=NORM
// NORM: executed: 0{{$}}
// NORM: least bytes: [[#mul(70, 256) + 512 + mul(70, 256)]]{{$}}

// 16 heads of 2 + 0 + 3 chunks. Each has two products of 64x64x128 and an
// inverse, and then three of 128x128x64 and two of 128x64x64. The further
// terms are rare, and not counted.
// RUN: gdn-opt %examples/qwen35_mixer.mlir --target=sm_90a --emit=tile \
// RUN:   | gdn-opt --gdn-print-flops=seq-lens=70,0,130 -o /dev/null | FileCheck %s --check-prefix=MIXER
// MIXER: executed: [[#mul(80, mul(2, 1048576) + mul(70, 2048) + mul(3, 2097152) + mul(2, 1048576))]]{{$}}

// In products of 16x16 blocks, each 8192 FLOPs: the f16 dot has 4 and the f32
// dot 1, which takes three passes on each of four warps. Each inverse has 17.5.
// CHECK-LABEL: @products
//       CHECK:   executed: [[#mul(8192, 4 + 1 + 35)]]{{$}}
//  CHECK-NEXT:   tensor cores: [[#mul(8192, 4 + 12 + 70)]]{{$}}
//  CHECK-NEXT:   least bytes: 0
tile.kernel @kernel() attributes {warps = 4 : i32} {
  %a = arith.constant dense<1.0> : tensor<64x16xf16>
  %b = arith.constant dense<1.0> : tensor<16x16xf16>
  %c = arith.constant dense<1.0> : tensor<64x16xf32>
  %small = arith.constant dense<1.0> : tensor<16x16xf32>
  %large = arith.constant dense<1.0> : tensor<64x64xf32>
  tile.dot %a, %b, %c : tensor<64x16xf16>, tensor<16x16xf16> -> tensor<64x16xf32>
  tile.dot %small, %small, %small : tensor<16x16xf32>, tensor<16x16xf32> -> tensor<16x16xf32>
  tile.tri_inverse %large {tf32} : tensor<64x64xf32>
  tile.tri_inverse %large : tensor<64x64xf32>
}

func.func @products() {
  %c1 = arith.constant 1 : index
  tile.launch @kernel grid(%c1) ()
  return
}

// -----

// One product for each 16 rows of a span: 2 + 0 + 4, and none for the padding.
// CHECK-LABEL: @checked_edges
//       CHECK:   executed: [[#mul(8192, 6)]]{{$}}
// CHECK-LABEL: @any_edges
//       CHECK:   executed: unknown, because the elements of argument {{[0-9]+}} of 'tile.kernel' at {{.*}} cannot be derived
tile.kernel @walk(%edges: memref<?xi64>) {
  %c0 = arith.constant 0 : index
  %c16 = arith.constant 16 : index
  %t = arith.constant dense<1.0> : tensor<16x16xf32>
  %n = tile.program_id 0
  %start, %length = tile.span %edges[%n] : memref<?xi64>
  scf.for %row = %c0 to %length step %c16 {
    tile.dot %t, %t, %t : tensor<16x16xf32>, tensor<16x16xf32> -> tensor<16x16xf32>
  }
}

func.func @checked_edges(%x: memref<?xf32>, %cu: memref<?xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %tokens = memref.dim %x, %c0 : memref<?xf32>
  %spans = memref.dim %cu, %c0 : memref<?xi32>
  %entries = arith.addi %spans, %c1 : index
  tile.require_boundaries %cu, %tokens : memref<?xi32>
  %edges = tile.workspace(%entries) {tile.edges} : memref<?xi64>
  tile.launch @walk grid(%spans) (%edges) : memref<?xi64>
  return
}

func.func @any_edges() {
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  %edges = tile.workspace(%c4) : memref<?xi64>
  tile.launch @walk grid(%c3) (%edges) : memref<?xi64>
  return
}

// -----

!row = memref<16xf32, strided<[1]>>

tile.kernel @copy(%from: !row, %to: !row) attributes {nondet} {
  %c0 = arith.constant 0 : index
  %t = tile.load %from[%c0] along [0] : !row -> tensor<16xf32>
  tile.store %t, %to[%c0] along [0] : tensor<16xf32> -> !row
}

// Five programs read one view of 64 bytes. The result is written once, however
// often it is stored or read, and neither the temporary nor the unused argument
// counts.
// CHECK-LABEL: @bytes
//       CHECK:   least bytes: 128{{$}}
func.func @bytes(%x: memref<1024xf32>, %unused: memref<64xf32>) -> memref<16xf32> {
  %c5 = arith.constant 5 : index
  %head = memref.subview %x[0] [16] [1] : memref<1024xf32> to !row
  %result = tile.workspace() : memref<16xf32>
  %temporary = tile.workspace() : memref<16xf32>
  %to = memref.cast %result : memref<16xf32> to !row
  %between = memref.cast %temporary : memref<16xf32> to !row
  tile.launch @copy grid(%c5) (%head, %to) : !row, !row
  tile.launch @copy grid(%c5) (%to, %between) : !row, !row
  return %result : memref<16xf32>
}
