// Decayed products of rows, and their gates' gradient if the products are their own.

!m = memref<16x16xf32>
!t = tensor<16x16xf32>

tile.kernel @decayed(%x: !m, %g: !m, %products: !m, %dg: !m) {
  %c0 = arith.constant 0 : index
  %rows = tile.load %x[%c0, %c0] along [0, 1] : !m -> !t
  %gates = tile.load %g[%c0, %c0] along [0, 1] : !m -> !t
  %p = tile.decayed_dot [%rows], %rows, %gates {rounded} : (!t, !t, !t) -> !t
  %d:3 = tile.decayed_dot_backward [%rows], %rows, %gates, [%p] {rounded}
      : (!t, !t, !t, !t) -> (!t, !t, !t)
  tile.store %p, %products[%c0, %c0] along [0, 1] : !t -> !m
  tile.store %d#2, %dg[%c0, %c0] along [0, 1] : !t -> !m
}

func.func @main(%x: !m {tile.name = "x"}, %g: !m {tile.name = "g"})
    -> (!m {tile.name = "products"}, !m {tile.name = "dg"}) {
  %c1 = arith.constant 1 : index
  %products = tile.workspace() : !m
  %dg = tile.workspace() : !m
  tile.launch @decayed grid(%c1) (%x, %g, %products, %dg) : !m, !m, !m, !m
  return %products, %dg : !m, !m
}
