// RUN: gdn-opt %s --tile-infer-alignment | FileCheck %s

!rows = memref<?x64xbf16>
!part = memref<?x32xbf16, strided<[64, 1], offset: ?>>

// CHECK-LABEL: tile.kernel @whole
//  CHECK-SAME:   memref<?x64xbf16> {tile.alignment = 16 : i64}
//  CHECK-SAME:   memref<?x64xbf16> {tile.alignment = 2 : i64}
//  CHECK-SAME:   memref<?x100xbf16> {tile.alignment = 8 : i64}
//  CHECK-SAME:   memref<?xf32> {tile.alignment = 4 : i64}
//  CHECK-SAME:   memref<?x32x2xbf16> {tile.alignment = 4 : i64}
tile.kernel @whole(%dense: !rows, %strided: !rows {tile.alignment = 16}, %odd: memref<?x100xbf16>,
                   %flat: memref<?xf32>, %split: memref<?x32x2xbf16>) {
}

// The second argument is launched with both offsets.
// CHECK-LABEL: tile.kernel @parts
//  CHECK-SAME:   {tile.alignment = 16 : i64}
//  CHECK-SAME:   {tile.alignment = 4 : i64}
tile.kernel @parts(%a: !part, %b: !part) {
}

func.func @host(%dense: !rows, %strided: !rows {tile.strided}, %odd: memref<?x100xbf16>) {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %c8 = arith.constant 8 : index
  %n = memref.dim %dense, %c0 : !rows
  %flat = tile.workspace(%n) : memref<?xf32>
  %split = memref.expand_shape %dense [[0], [1, 2]] output_shape [%n, 32, 2] : !rows into memref<?x32x2xbf16>
  tile.launch @whole grid(%n) (%dense, %strided, %odd, %flat, %split)
      : !rows, !rows, memref<?x100xbf16>, memref<?xf32>, memref<?x32x2xbf16>

  %times8 = arith.muli %n, %c8 : index
  %aligned = memref.subview %dense[0, %times8] [%n, 32] [1, 1] : !rows to !part
  %shifted = memref.subview %dense[0, %c2] [%n, 32] [1, 1] : !rows to !part
  tile.launch @parts grid(%n) (%aligned, %shifted) : !part, !part
  tile.launch @parts grid(%n) (%aligned, %aligned) : !part, !part
  return
}
