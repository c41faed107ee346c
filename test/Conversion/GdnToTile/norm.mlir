// RUN: gdn-opt %s --target=sm_80 --emit=tile --split-input-file | FileCheck %s
// RUN: gdn-opt %s --target=cpu --emit=tile --split-input-file -o %t

// A row that is wider than a slice gets its sums from a first kernel.
//       CHECK: tile.kernel @l2norm_sums
//       CHECK:   tile.reduce add
//       CHECK: tile.kernel @l2norm(
//   CHECK-NOT:   tile.reduce
//       CHECK: tile.launch @l2norm grid(%c2, %c3,
!x = tensor<?x?x2x600xbf16>
func.func @wide(%x: !x) -> !x {
  %y = gdn.l2norm #gdn.determinism<det> %x : !x -> !x
  return %y : !x
}
