// Every op appears in the example, and survives printing and parsing.
// RUN: gdn-opt %examples/qwen35_mixer.mlir --target=sm_90a --until=tilegpu-insert-sync -o %t.mlir
// RUN: gdn-opt %t.mlir --verify-roundtrip | FileCheck %s

// CHECK-DAG: #tilegpu.layout<registers = [1, 1024, 8, 16, 32, 64], lanes = [2, 4, 128, 256, 512], warps = [2048, 4096, 8192]>
// CHECK-DAG: tilegpu.alloc at {{[0-9]+}} : !tilegpu.shared<tensor<64x128xbf16>, slots = 2>
// CHECK-DAG: tilegpu.slot
// CHECK-DAG: tilegpu.write
// CHECK-DAG: tilegpu.read
// CHECK-DAG: tilegpu.copy_async
// CHECK-DAG: tilegpu.commit
// CHECK-DAG: tilegpu.wait pending 0
// CHECK-DAG: tilegpu.barrier
// CHECK-DAG: tilegpu.mma {{.*}}{transposed}
// CHECK-DAG: tilegpu.invert_diagonal
// CHECK-DAG: tilegpu.merge_inverse
