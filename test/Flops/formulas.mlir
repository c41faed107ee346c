// RUN: gdn-opt %s --gdn-print-flops -o /dev/null | FileCheck %s --match-full-lines

!x = tensor<?x?x1xf32>
!w = tensor<1x1xf32>
!h = tensor<1x?x1x1xf32>

// 2 FLOPs a row.
func.func private @layer(%x: !x, %w: !w) -> !x attributes {gdn.part = "layer"} {
  %y = gdn.linear #gdn.determinism<det> %x, %w {gdn.part = "proj"} : !x, !w -> !x
  return %y : !x
}

// CHECK-LABEL: FLOPs of @packed
//       CHECK:   forward: 2 * sum(i0 < cu.0 - 1: length(cu, i0) + length(cu, i0)^2)
func.func @packed(%q: !h, %cu: tensor<?xi32> {tile.name = "cu"}) {
  gdn.attention #gdn.determinism<det> #gdn.mask<causal> %q, %q, %q cu_seqlens(%cu : tensor<?xi32>) : !h, !h, !h -> !h
  return
}

// CHECK-LABEL: FLOPs of @labels
//  CHECK-NEXT:   linear in tower/layer/proj: 4 * x.0 * x.1; training 12 * x.0 * x.1
//  CHECK-NEXT:   linear in layer/proj: 2 * x.0 * x.1; training 6 * x.0 * x.1
//  CHECK-NEXT:   forward: 6 * x.0 * x.1
func.func @labels(%x: !x {tile.name = "x"}, %w: !w) {
  %a = call @layer(%x, %w) {gdn.part = "tower"} : (!x, !w) -> !x
  %b = call @layer(%a, %w) : (!x, !w) -> !x
  call @layer(%b, %w) {gdn.part = "tower"} : (!x, !w) -> !x
  return
}

// CHECK-LABEL: FLOPs of @beyond_64_bits
//       CHECK:   forward: 2000000000000000000002000000000000 * x.0 * x.1
func.func @beyond_64_bits(%x: !x {tile.name = "x"}, %w: !w) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = arith.constant 1000000000000 : index
  %m = arith.constant 1000000000 : index
  scf.for %i = %c0 to %n step %c1 {
    func.call @layer(%x, %w) : (!x, !w) -> !x
    scf.for %j = %c0 to %n step %c1 {
      scf.for %k = %c0 to %m step %c1 {
        func.call @layer(%x, %w) : (!x, !w) -> !x
      }
    }
  }
  return
}

// CHECK-LABEL: FLOPs of @prefixes
//       CHECK:   forward: 8 * sum(i0 < ceildiv(x.1, 4): i0)
func.func @prefixes(%x: !x {tile.name = "x"}, %w: !w) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %tokens = tensor.dim %x, %c1 : !x
  scf.for %end = %c0 to %tokens step %c4 {
    %prefix = tensor.extract_slice %x[0, 0, 0] [%c1, %end, 1] [1, 1, 1] : !x to !x
    func.call @layer(%prefix, %w) : (!x, !w) -> !x
  }
  return
}

// CHECK-LABEL: FLOPs of @sizes
//  CHECK-NEXT:   linear in flattened/layer/proj: 2 * x.0 * x.1; {{.*}}
//  CHECK-NEXT:   linear in joined/layer/proj: 4 * x.0 * x.1; {{.*}}
//  CHECK-NEXT:   linear in padded/layer/proj: 6 * x.0 + 2 * x.0 * x.1; {{.*}}
//  CHECK-NEXT:   linear in merged/layer/proj: 2 * x.0 * div(x.1, 4); {{.*}}
//  CHECK-NEXT:   linear in looked_up/layer/proj: 2 * ids.0 * ids.1; {{.*}}
//  CHECK-NEXT:   linear in chosen/layer/proj: 2 * x.0 * x.1 * (x.1 - 4 > 0) + 2 * x.0 * div(x.1, 4) * (-x.1 + 5 > 0); {{.*}}
func.func @sizes(%x: !x {tile.name = "x"}, %w: !w, %ids: tensor<?x?x1xi32> {tile.name = "ids"}, %table: tensor<9x1xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %zero = arith.constant 0.0 : f32
  %batch = tensor.dim %x, %c0 : !x
  %tokens = tensor.dim %x, %c1 : !x

  %flat = tensor.collapse_shape %x [[0, 1, 2]] : !x into tensor<?xf32>
  %rows = tensor.dim %flat, %c0 : tensor<?xf32>
  %row = tensor.expand_shape %flat [[0, 1, 2]] output_shape [1, %rows, 1] : tensor<?xf32> into tensor<1x?x1xf32>
  %flattened = tensor.cast %row : tensor<1x?x1xf32> to !x
  call @layer(%flattened, %w) {gdn.part = "flattened"} : (!x, !w) -> !x

  %activated = math.exp %x : !x
  %joined = tensor.concat dim(1) %x, %activated : (!x, !x) -> !x
  call @layer(%joined, %w) {gdn.part = "joined"} : (!x, !w) -> !x

  %padded = tensor.pad %x low[0, 1, 0] high[0, 2, 0] {
  ^bb0(%i: index, %j: index, %k: index):
    tensor.yield %zero : f32
  } : !x to !x
  call @layer(%padded, %w) {gdn.part = "padded"} : (!x, !w) -> !x

  %quarter = arith.divui %tokens, %c4 : index
  %merged = tensor.empty(%batch, %quarter) : !x
  call @layer(%merged, %w) {gdn.part = "merged"} : (!x, !w) -> !x

  %embedded = tensor.gather %table[%ids] gather_dims([0]) : (tensor<9x1xf32>, tensor<?x?x1xi32>) -> !x
  call @layer(%embedded, %w) {gdn.part = "looked_up"} : (!x, !w) -> !x

  %is_long = arith.cmpi sgt, %tokens, %c4 : index
  %chosen = scf.if %is_long -> !x {
    scf.yield %x : !x
  } else {
    scf.yield %merged : !x
  }
  call @layer(%chosen, %w) {gdn.part = "chosen"} : (!x, !w) -> !x
  return
}

// CHECK-LABEL: FLOPs of @shared_parts_get_names
//       CHECK:   forward: 2 * t0^2, where t0 = div(div(div(x.1, 3), 3), 3)
func.func @shared_parts_get_names(%x: !x {tile.name = "x"}, %w: !w) {
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %0 = tensor.dim %x, %c1 : !x
  %1 = arith.divsi %0, %c3 : index
  %2 = arith.divsi %1, %c3 : index
  %3 = arith.divsi %2, %c3 : index
  %square = tensor.empty(%3, %3) : !x
  call @layer(%square, %w) : (!x, !w) -> !x
  return
}
