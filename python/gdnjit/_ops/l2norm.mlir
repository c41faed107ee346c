// y = x / sqrt(sum(x^2) + eps) along the last dimension. l2norm.py fills in the
// sizes and types. A program takes 16 rows of one head.

!x = memref<?x?x${size}x${input}, strided<[?, ?, 1], offset: ?>>
!y = memref<?x?x${size}x${output}>
!block = tensor<16x${width}xf32>
!x_block = tensor<16x${width}x${input}>
!y_block = tensor<16x${width}x${output}>

tile.kernel @l2norm_rows(%x: !x, %eps: f32, %y: !y) attributes {warps = 1 : i32, stages = 1 : i32} {
  %c0 = arith.constant 0 : index
  %c16 = arith.constant 16 : index
  %size = arith.constant ${size} : index
  %width = arith.constant ${width} : index
  %head = tile.program_id 0
  %block = tile.program_id 1
  %row = arith.muli %block, %c16 : index
  %rows = memref.dim %x, %c0 : !x
  %rows_left = arith.subi %rows, %row : index

  %start = tile.splat %eps : tensor<16xf32>
  %squares = scf.for %column = %c0 to %size step %width iter_args(%sum = %start) -> tensor<16xf32> {
    %left = arith.subi %size, %column : index
    %stored = tile.load %x[%row, %head, %column] along [0, 2] valid [%rows_left, %left] : !x -> !x_block
    %values = ${widen_input} %stored : !x_block to !block
    %products = arith.mulf %values, %values : !block
    %part = tile.reduce add %products axis 1 : !block
    %next = arith.addf %sum, %part : tensor<16xf32>
    scf.yield %next : tensor<16xf32>
  }
  %factor = math.rsqrt %squares : tensor<16xf32>
  %factors = tile.broadcast %factor axis 1 : tensor<16xf32> -> !block

  scf.for %column = %c0 to %size step %width {
    %left = arith.subi %size, %column : index
    %stored = tile.load %x[%row, %head, %column] along [0, 2] valid [%rows_left, %left] : !x -> !x_block
    %values = ${widen_input} %stored : !x_block to !block
    %normed = arith.mulf %values, %factors : !block
    %result = ${narrow_output} %normed : !block to !y_block
    tile.store %result, %y[%row, %head, %column] along [0, 2] valid [%rows_left, %left] : !y_block -> !y
  }
}

func.func @l2norm(%x: !x {tile.name = "x"}, %eps: f32 {tile.name = "eps"}) -> (!y {tile.name = "y"}) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  %rows = memref.dim %x, %c0 : !x
  %heads = memref.dim %x, %c1 : !x
  %blocks = arith.ceildivsi %rows, %c16 : index
  %y = tile.workspace(%rows, %heads) : !y
  tile.launch @l2norm_rows grid(%heads, %blocks) (%x, %eps, %y) : !x, f32, !y
  return %y : !y
}
