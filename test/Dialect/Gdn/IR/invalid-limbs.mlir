// RUN: gdn-opt %s --split-input-file --verify-diagnostics

func.func @f(%l: tensor<9x4xi64>) {
  // expected-error @below {{needs 'limbs' to have 11 rows}}
  %s = gdn.round_limbs %l : tensor<9x4xi64> -> tensor<4xf32>
  return
}

// -----

func.func @f(%l: tensor<11x4xi64>) {
  // expected-error @below {{C is 4 in 'limbs'}}
  %s = gdn.round_limbs %l : tensor<11x4xi64> -> tensor<5xf32>
  return
}
