// RUN: gdn-opt %s --split-input-file --convert-tile-to-vector --verify-diagnostics
// RUN: not gdn-opt %s --convert-tile-to-vector=vector-bits=100 2>&1 | FileCheck %s

// CHECK: 'vector-bits' must be 128, 256 or 512, got 100

// expected-error @below {{has no scratch plan; run plan-scratch first}}
tile.kernel @unplanned() {
  %p = tile.program_id 0
}

// -----

tile.kernel @narrow() attributes {cpu.scratch_bytes = 0} {
  %a = arith.constant dense<1.0> : tensor<16x16xf16>
  %c = arith.constant dense<1.0> : tensor<16x16xf32>
  // expected-error @below {{has 16-bit operands; run widen-tiles first}}
  %d = tile.dot %a, %a, %c : tensor<16x16xf16>, tensor<16x16xf16> -> tensor<16x16xf32>
}

// -----

tile.kernel @unexpanded(%edges: memref<?xi64>, %n: index) attributes {cpu.scratch_bytes = 0} {
  // expected-error @below {{must be expanded before the CPU back end}}
  %start, %length = tile.span %edges[%n] : memref<?xi64>
}
