// RUN: gdn-opt %s --split-input-file --cpu-lower-to-llvm --verify-diagnostics | FileCheck %s

// The signature is the runtime's, and a multiply-add is fused for certain.
//      CHECK: llvm.func @kernel(%{{.+}}: !llvm.ptr, %{{.+}}: i64, %{{.+}}: !llvm.ptr {llvm.noalias})
// CHECK-SAME:   cpu.scratch_bytes = 64
//      CHECK:   llvm.cond_br
//      CHECK:   llvm.intr.fma(
func.func @kernel(%slots: !llvm.ptr, %program: index, %scratch: memref<64xi8> {llvm.noalias})
    attributes {cpu.scratch_bytes = 64} {
  %c0 = arith.constant 0 : index
  %c8 = arith.constant 8 : index
  %c16 = arith.constant 16 : index
  %buffer = memref.view %scratch[%c0][] : memref<64xi8> to memref<16xf32>
  scf.for %i = %c0 to %c16 step %c8 {
    %x = vector.load %buffer[%i] : memref<16xf32>, vector<8xf32>
    %y = math.fma %x, %x, %x : vector<8xf32>
    vector.store %y, %buffer[%i] : memref<16xf32>, vector<8xf32>
  }
  return
}

// -----

// expected-error @below {{failed to legalize operation 'tile.kernel'}}
tile.kernel @left_over() {
  %p = tile.program_id 0
}
