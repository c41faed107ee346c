// Some of the numbers in a row of bytes, as powers of two if a rare flag is set.

!bytes = memref<?x?xui8, strided<[?, 1]>>
!field = memref<?x16xf32, strided<[?, 1]>>
!i = memref<1xi32>
!o = memref<16xf32>
!t = tensor<16xf32>

tile.kernel @read(%numbers: !field, %positions: !i, %y: !o) {
  %c0 = arith.constant 0 : index
  %c3 = arith.constant 3 : index
  %c5 = arith.constant 5 : index
  %five = arith.constant 5 : i32
  %row = tile.load %numbers[%c0, %c0] along [1] : !field -> !t
  %some = tile.slice %row[%c3] valid %c5 : !t -> !t
  %position = memref.load %positions[%c0] : !i
  %flag = arith.cmpi eq, %position, %five : i32
  %result = scf.if %flag -> !t {
    %powers = math.exp2 %some : !t
    scf.yield %powers : !t
  } else {
    scf.yield %some : !t
  } {tile.rare}
  tile.store %result, %y[%c0] along [0] : !t -> !o
}

func.func @main(%pool: !bytes {tile.name = "pool"}, %slots: !i {tile.name = "slots"},
                %positions: !i {tile.name = "positions"}) -> (!o {tile.name = "y"}) {
  %c1 = arith.constant 1 : index
  tile.require_positions %positions, %slots, %pool stamp 7 : !i, !i, !bytes
  %numbers = tile.field %pool at 16 : !bytes -> !field
  %y = tile.workspace() : !o
  tile.launch @read grid(%c1) (%numbers, %positions, %y) : !field, !i, !o
  return %y : !o
}
