// RUN: gdn-opt %s --convert-gdn-to-tile --split-input-file --verify-diagnostics

!x = tensor<1x?x64xf32>
func.func @unscheduled(%x: !x, %w: tensor<64x4xf32>) {
  // expected-error @below {{has no schedule; run gdn-select-schedule first}}
  %y = gdn.causal_conv1d #gdn.determinism<det> %x, %w : !x, tensor<64x4xf32> -> !x
  return
}

// -----

func.func @tensor_arithmetic(%x: tensor<4xf32>) {
  // expected-error @below {{'arith.addf' op cannot be compiled; a program holds gdn ops}}
  %y = arith.addf %x, %x : tensor<4xf32>
  return
}

// -----

// expected-error @below {{but 'x' is 'tensor<4xf64>'}}
func.func @double(%x: tensor<4xf64> {tile.name = "x"}) {
  return
}

// -----

// expected-error @below {{needs a body of one block}}
func.func private @declaration(tensor<4xf32>)

// -----

func.func @dimension(%x: tensor<?x?xf32>) {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : tensor<?x?xf32>
  // expected-error @below {{needs a constant index below the rank, 2}}
  %m = tensor.dim %x, %n : tensor<?x?xf32>
  return
}

// -----

func.func @unranked(%x: tensor<?xf32>) {
  // expected-error @below {{must give a ranked tensor}}
  %y = tensor.cast %x : tensor<?xf32> to tensor<*xf32>
  return
}

// -----

module {
  // expected-error @below {{cannot be compiled inside another module}}
  module {
  }
}
