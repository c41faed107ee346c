// x x^T x, in a mirrored kernel whose first product stays upright.

!m = memref<16x32xf32>
!t = tensor<16x32xf32>
!transposed = tensor<32x16xf32>
!square = tensor<16x16xf32>

tile.kernel @triple(%x: !m, %y: !m) attributes {mirror} {
  %c0 = arith.constant 0 : index
  %zero_square = arith.constant dense<0.0> : !square
  %zero = arith.constant dense<0.0> : !t
  %rows = tile.load %x[%c0, %c0] along [0, 1] : !m -> !t
  %columns = tile.transpose %rows : !t
  %gram = tile.dot %rows, %columns, %zero_square {tile.upright = true}
      : !t, !transposed -> !square
  %result = tile.dot %gram, %rows, %zero : !square, !t -> !t
  tile.store %result, %y[%c0, %c0] along [0, 1] : !t -> !m
}

func.func @main(%x: !m {tile.name = "x"}) -> (!m {tile.name = "y"}) {
  %c1 = arith.constant 1 : index
  %y = tile.workspace() : !m
  tile.launch @triple grid(%c1) (%x, %y) : !m, !m
  return %y : !m
}
