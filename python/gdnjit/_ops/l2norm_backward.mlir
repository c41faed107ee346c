// dx = n (dy - x n^2 (x . dy)), where n is the factor of l2norm.mlir.

!x = memref<?x?x${size}x${input}, strided<[?, ?, 1], offset: ?>>
!dy = memref<?x?x${size}x${output}, strided<[?, ?, 1], offset: ?>>
!dx = memref<?x?x${size}x${input}>
!vector = tensor<16xf32>
!block = tensor<16x${width}xf32>
!x_block = tensor<16x${width}x${input}>
!y_block = tensor<16x${width}x${output}>

tile.kernel @l2norm_backward_rows(%x: !x, %eps: f32, %dy: !dy, %dx: !dx)
    attributes {warps = 1 : i32, stages = 1 : i32} {
  %c0 = arith.constant 0 : index
  %c16 = arith.constant 16 : index
  %size = arith.constant ${size} : index
  %width = arith.constant ${width} : index
  %head = tile.program_id 0
  %block = tile.program_id 1
  %row = arith.muli %block, %c16 : index
  %rows = memref.dim %x, %c0 : !x
  %rows_left = arith.subi %rows, %row : index

  %start = tile.splat %eps : !vector
  %zero = arith.constant dense<0.0> : !vector
  %squares, %dot = scf.for %column = %c0 to %size step %width
      iter_args(%xx = %start, %xd = %zero) -> (!vector, !vector) {
    %left = arith.subi %size, %column : index
    %stored_x = tile.load %x[%row, %head, %column] along [0, 2] valid [%rows_left, %left] : !x -> !x_block
    %stored_d = tile.load %dy[%row, %head, %column] along [0, 2] valid [%rows_left, %left] : !dy -> !y_block
    %xs = ${widen_input} %stored_x : !x_block to !block
    %ds = ${widen_output} %stored_d : !y_block to !block
    %xxs = arith.mulf %xs, %xs : !block
    %xds = arith.mulf %xs, %ds : !block
    %xx_part = tile.reduce add %xxs axis 1 : !block
    %xd_part = tile.reduce add %xds axis 1 : !block
    %xx_next = arith.addf %xx, %xx_part : !vector
    %xd_next = arith.addf %xd, %xd_part : !vector
    scf.yield %xx_next, %xd_next : !vector, !vector
  }
  %factor = math.rsqrt %squares : !vector
  %share = arith.divf %dot, %squares : !vector
  %factors = tile.broadcast %factor axis 1 : !vector -> !block
  %shares = tile.broadcast %share axis 1 : !vector -> !block

  scf.for %column = %c0 to %size step %width {
    %left = arith.subi %size, %column : index
    %stored_x = tile.load %x[%row, %head, %column] along [0, 2] valid [%rows_left, %left] : !x -> !x_block
    %stored_d = tile.load %dy[%row, %head, %column] along [0, 2] valid [%rows_left, %left] : !dy -> !y_block
    %xs = ${widen_input} %stored_x : !x_block to !block
    %ds = ${widen_output} %stored_d : !y_block to !block
    %along = arith.mulf %xs, %shares : !block
    %across = arith.subf %ds, %along : !block
    %scaled = arith.mulf %across, %factors : !block
    %result = ${narrow_input} %scaled : !block to !x_block
    tile.store %result, %dx[%row, %head, %column] along [0, 2] valid [%rows_left, %left] : !x_block -> !dx
  }
}

func.func @l2norm_backward(%x: !x {tile.name = "x"}, %eps: f32 {tile.name = "eps"},
                           %dy: !dy {tile.name = "dy"}) -> (!dx {tile.name = "dx"}) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  %rows = memref.dim %x, %c0 : !x
  %heads = memref.dim %x, %c1 : !x
  %dy_rows = memref.dim %dy, %c0 : !dy
  %dy_heads = memref.dim %dy, %c1 : !dy
  tile.require eq %dy_rows, %rows, "'dy' needs as many rows as 'x'"
  tile.require eq %dy_heads, %heads, "'dy' needs as many heads as 'x'"
  %blocks = arith.ceildivsi %rows, %c16 : index
  %dx = tile.workspace(%rows, %heads) : !dx
  tile.launch @l2norm_backward_rows grid(%heads, %blocks) (%x, %eps, %dy, %dx) : !x, f32, !dy, !dx
  return %dx : !dx
}
