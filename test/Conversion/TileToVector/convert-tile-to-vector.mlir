// RUN: gdn-opt %s --split-input-file --plan-scratch --convert-tile-to-vector=vector-bits=512 --canonicalize \
// RUN:   | FileCheck %s -DLANES=16 -DSTEP=64 -DSUMS=16 --implicit-check-not=tensor
// RUN: gdn-opt %s --split-input-file --plan-scratch --convert-tile-to-vector=vector-bits=256 --canonicalize \
// RUN:   | FileCheck %s -DLANES=8 -DSTEP=32 -DSUMS=12 --implicit-check-not=tensor

// A chain is one loop of four registers a step, and the host function goes.
//      CHECK: func.func @gdn_kernel_0(%{{.+}}: !llvm.ptr, %{{.+}}: index, %{{.+}}: memref<1024xi8>
//      CHECK:   llvm.load {{.*}} -> vector<[[LANES]]xf32>
//      CHECK:   scf.for
//      CHECK:     %[[X:.+]] = vector.load
// CHECK-NEXT:     %[[E:.+]] = math.exp %[[X]] : vector<[[STEP]]xf32>
// CHECK-NEXT:     %[[Q:.+]] = arith.divf %[[X]], %[[E]] : vector<[[STEP]]xf32>
//  CHECK-NOT:     vector.store
//      CHECK:     llvm.store %[[Q]]
//  CHECK-NOT: @host
tile.kernel @chain(%m: memref<256xf32>) {
  %c0 = arith.constant 0 : index
  %x = tile.load %m[%c0] along [0] : memref<256xf32> -> tensor<256xf32>
  %e = math.exp %x : tensor<256xf32>
  %q = arith.divf %x, %e fastmath<afn> : tensor<256xf32>
  tile.store %q, %m[%c0] along [0] : tensor<256xf32> -> memref<256xf32>
}
func.func @host(%m: memref<256xf32>) {
  %c1 = arith.constant 1 : index
  tile.launch @chain grid(%c1) (%m) : memref<256xf32>
  return
}

// -----

// The accumulators of a block are the values that the loop over k carries.
//      CHECK: func.func @gdn_kernel_0
//      CHECK:   %{{.+}}:[[SUMS]] = scf.for
//      CHECK:     memref.load
// CHECK-NEXT:     vector.broadcast
// CHECK-NEXT:     math.fma {{.*}} : vector<[[LANES]]xf32>
// CHECK-NEXT:     math.fma
//  CHECK-NOT:     vector.store
//      CHECK:     scf.yield
!t = tensor<48x48xf32>
tile.kernel @dot(%m: memref<48x48xf32>) {
  %c0 = arith.constant 0 : index
  %x = tile.load %m[%c0, %c0] along [0, 1] : memref<48x48xf32> -> !t
  %d = tile.dot %x, %x, %x : !t, !t -> !t
  tile.store %d, %m[%c0, %c0] along [0, 1] : !t -> memref<48x48xf32>
}

// -----

// A sum across lanes uses sixteen at every width.
// CHECK: func.func @gdn_kernel_0
// CHECK:   arith.addf {{.*}} : vector<16xf32>
// CHECK:   arith.addf {{.*}} : vector<8xf32>
// CHECK:   arith.addf {{.*}} : vector<4xf32>
// CHECK:   arith.addf {{.*}} : vector<2xf32>
!t = tensor<64xf32>
tile.kernel @sum(%m: memref<64xf32>) {
  %c0 = arith.constant 0 : index
  %x = tile.load %m[%c0] along [0] : memref<64xf32> -> !t
  %sum = tile.reduce add %x axis 0 : !t
  %all = tile.splat %sum : !t
  tile.store %all, %m[%c0] along [0] : !t -> memref<64xf32>
}
