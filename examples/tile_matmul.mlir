// c = a b for any number of rows, written by hand in the tile dialect.

!a = memref<?x256xbf16>
!b = memref<256x384xbf16>
!c = memref<?x384xf32>

tile.kernel @matmul_block(%a: !a, %b: !b, %c: !c) attributes {warps = 4 : i32, stages = 3 : i32} {
  %c0 = arith.constant 0 : index
  %c32 = arith.constant 32 : index
  %c64 = arith.constant 64 : index
  %c128 = arith.constant 128 : index
  %depth = arith.constant 256 : index
  %zero = arith.constant dense<0.0> : tensor<64x128xf32>

  %column_block = tile.program_id 0
  %row_block = tile.program_id 1
  %column = arith.muli %column_block, %c128 : index
  %row = arith.muli %row_block, %c64 : index
  %rows = memref.dim %a, %c0 : !a
  %rows_left = arith.subi %rows, %row : index

  %product = scf.for %k = %c0 to %depth step %c32 iter_args(%sum = %zero) -> tensor<64x128xf32> {
    %lhs = tile.load %a[%row, %k] along [0, 1] valid [%rows_left, %c32] : !a -> tensor<64x32xbf16>
    %rhs = tile.load %b[%k, %column] along [0, 1] : !b -> tensor<32x128xbf16>
    %next = tile.dot %lhs, %rhs, %sum : tensor<64x32xbf16>, tensor<32x128xbf16> -> tensor<64x128xf32>
    scf.yield %next : tensor<64x128xf32>
  }
  tile.store %product, %c[%row, %column] along [0, 1] valid [%rows_left, %c128] : tensor<64x128xf32> -> !c
}

func.func @matmul(%a: !a {tile.name = "a"}, %b: !b {tile.name = "b"}) -> (!c {tile.name = "c"}) {
  %c0 = arith.constant 0 : index
  %c3 = arith.constant 3 : index
  %c64 = arith.constant 64 : index
  %rows = memref.dim %a, %c0 : !a
  %row_blocks = arith.ceildivsi %rows, %c64 : index
  %c = tile.workspace(%rows) : !c
  tile.launch @matmul_block grid(%c3, %row_blocks) (%a, %b, %c) : !a, !b, !c
  return %c : !c
}
