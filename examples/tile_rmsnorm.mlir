// y = weight * x / sqrt(mean(x^2) + 1e-6) over rows of 128, written by hand in
// the tile dialect.

!rows = memref<?x128xbf16>
!weight = memref<128xf32>
!block = tensor<32x128xf32>

tile.kernel @rmsnorm_block(%x: !rows, %weight: !weight, %y: !rows) {
  %c0 = arith.constant 0 : index
  %c32 = arith.constant 32 : index
  %c128 = arith.constant 128 : index
  %one_over_width = arith.constant dense<0.0078125> : tensor<32xf32>
  %epsilon = arith.constant dense<1.0e-6> : tensor<32xf32>

  %block = tile.program_id 0
  %row = arith.muli %block, %c32 : index
  %rows = memref.dim %x, %c0 : !rows
  %rows_left = arith.subi %rows, %row : index

  %narrow = tile.load %x[%row, %c0] along [0, 1] valid [%rows_left, %c128] : !rows -> tensor<32x128xbf16>
  %wide = arith.extf %narrow : tensor<32x128xbf16> to !block
  %squares = arith.mulf %wide, %wide : !block
  %sums = tile.reduce add %squares axis 1 : !block
  %means = math.fma %sums, %one_over_width, %epsilon : tensor<32xf32>
  %factors = math.rsqrt %means : tensor<32xf32>
  %row_factors = tile.broadcast %factors axis 1 : tensor<32xf32> -> !block
  %weights = tile.load %weight[%c0] along [0] : !weight -> tensor<128xf32>
  %column_factors = tile.broadcast %weights axis 0 : tensor<128xf32> -> !block
  %normed = arith.mulf %wide, %row_factors : !block
  %scaled = arith.mulf %normed, %column_factors : !block
  %result = arith.truncf %scaled : !block to tensor<32x128xbf16>
  tile.store %result, %y[%row, %c0] along [0, 1] valid [%rows_left, %c128] : tensor<32x128xbf16> -> !rows
}

func.func @rmsnorm(%x: !rows {tile.name = "x"}, %weight: !weight {tile.name = "weight"})
    -> (!rows {tile.name = "y"}) {
  %c0 = arith.constant 0 : index
  %c32 = arith.constant 32 : index
  %rows = memref.dim %x, %c0 : !rows
  %blocks = arith.ceildivsi %rows, %c32 : index
  %y = tile.workspace(%rows) : !rows
  tile.launch @rmsnorm_block grid(%blocks) (%x, %weight, %y) : !rows, !weight, !rows
  return %y : !rows
}
