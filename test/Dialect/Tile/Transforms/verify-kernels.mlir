// RUN: gdn-opt %s --tile-verify-kernels --split-input-file --verify-diagnostics

tile.kernel @unknown_op(%x: f32) {
  // expected-error @below {{'math.sin' op is not among the ops that a kernel may hold}}
  %y = math.sin %x : f32
}

// -----

tile.kernel @chosen_memref(%a: memref<16xf32>, %b: memref<16xf32>) {
  %true = arith.constant true
  // expected-error @below {{cannot give a memref}}
  %m = arith.select %true, %a, %b : memref<16xf32>
}

// -----

tile.kernel @odd_size() {
  // expected-error @below {{works on 'tensor<24xf32>', which is no tile}}
  %t = arith.constant dense<0.0> : tensor<24xf32>
}

// -----

tile.kernel @huge() {
  // expected-error @below {{and up to 65536 floats or integers}}
  %t = arith.constant dense<0.0> : tensor<512x256xf32>
}

// -----

tile.kernel @double() {
  // expected-error @below {{works on 'f64', but kernels have}}
  %t = arith.constant 1.0 : f64
}

// -----

tile.kernel @half_arithmetic() {
  %t = arith.constant dense<1.0> : tensor<16xbf16>
  // expected-error @below {{cannot compute in 'bf16'; widen it with arith.extf first}}
  %s = arith.addf %t, %t : tensor<16xbf16>
}

// -----

tile.kernel @boolean_arithmetic() {
  %true = arith.constant true
  // expected-error @below {{cannot compute in i1}}
  %s = arith.addi %true, %true : i1
}

// -----

tile.kernel @table() {
  // expected-error @below {{must hold one value for the whole tile}}
  %t = arith.constant dense<[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15]> : tensor<16xi32>
}

// -----

tile.kernel @rounding(%x: f32) {
  // expected-error @below {{always rounds to nearest even}}
  %y = arith.truncf %x toward_zero : f32 to bf16
}

// -----

tile.kernel @branch_with_result(%x: f32) {
  %true = arith.constant true
  // expected-error @below {{can give only tiles; use arith.select}}
  %y = scf.if %true -> f32 {
    scf.yield %x : f32
  } else {
    scf.yield %x : f32
  }
}

// -----

tile.kernel @dynamic_step(%n: index) {
  // expected-error @below {{needs a signed index and a constant, positive step}}
  scf.for %i = %n to %n step %n {
  }
}

// -----

tile.kernel @dynamic_dimension(%m: memref<?x?xf32>, %n: index) {
  // expected-error @below {{needs a constant index below the rank}}
  %size = memref.dim %m, %n : memref<?x?xf32>
}

// -----

tile.kernel @large_inverse() {
  %l = arith.constant dense<0.0> : tensor<256x256xf32>
  // expected-error @below {{inverts at most 128 rows}}
  %t = tile.tri_inverse %l : tensor<256x256xf32>
}
