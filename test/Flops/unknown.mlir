// RUN: gdn-opt %s --gdn-print-flops=seq-lens=3 -o /dev/null | FileCheck %s

!x = tensor<1x?x1xf32>
!w = tensor<1x1xf32>

func.func private @layer(%x: !x, %w: !w) -> !x {
  %y = gdn.linear #gdn.determinism<det> %x, %w : !x, !w -> !x
  return %y : !x
}

// The parts that can be counted still are, but no total is.
// CHECK-LABEL: @foreign_op
//  CHECK-NEXT:   linear: 6;
//  CHECK-NEXT:   forward: unknown, because 'vector.outerproduct' at {{.*}}unknown.mlir:[[#@LINE+5]]:8 cannot be counted
//  CHECK-NEXT:   training: unknown, because 'vector.outerproduct'
//  CHECK-NEXT:   executed: unknown
func.func @foreign_op(%x: !x, %w: !w, %v: vector<4xf32>) {
  call @layer(%x, %w) : (!x, !w) -> !x
  %m = vector.outerproduct %v, %v : vector<4xf32>, vector<4xf32>
  return
}

func.func private @declared(!x)

// CHECK-LABEL: @calls_a_declaration
//  CHECK-NEXT:   forward: unknown, because @declared has no body
func.func @calls_a_declaration(%x: !x) {
  call @declared(%x) : (!x) -> ()
  return
}

// CHECK-LABEL: @several_blocks
//  CHECK-NEXT:   forward: unknown, because @several_blocks has several blocks
func.func @several_blocks() {
  return
^unreached:
  return
}

// CHECK-LABEL: @while
//  CHECK-NEXT:   forward: unknown, because 'scf.while' at {{.*}} cannot be counted
func.func @while(%x: !x, %w: !w, %go: i1) {
  scf.while : () -> () {
    scf.condition(%go)
  } do {
    func.call @layer(%x, %w) : (!x, !w) -> !x
    scf.yield
  }
  return
}

// CHECK-LABEL: @bound_from_data
//       CHECK:   forward: unknown, because the value of a result of 'arith.fptosi' at {{.*}} cannot be derived
func.func @bound_from_data(%x: !x, %w: !w, %float: f32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %n = arith.fptosi %float : f32 to i32
  scf.for %i = %c0 to %n step %c1 : i32 {
    func.call @layer(%x, %w) : (!x, !w) -> !x
  }
  return
}

func.func private @repeat(%x: !x, %w: !w, %n: i8) {
  %c0 = arith.constant 0 : i8
  %c1 = arith.constant 1 : i8
  scf.for unsigned %i = %c0 to %n step %c1 : i8 {
    func.call @layer(%x, %w) : (!x, !w) -> !x
  }
  return
}

// CHECK-LABEL: @narrow_bound
//       CHECK:   forward: 600{{$}}
func.func @narrow_bound(%x: !x, %w: !w) {
  %wide = arith.constant 100 : i32
  %n = arith.trunci %wide : i32 to i8
  call @repeat(%x, %w, %n) : (!x, !w, i8) -> ()
  return
}

// CHECK-LABEL: @unsigned_bound
//       CHECK:   forward: unknown, because 'scf.for' at {{.*}} has an unsigned bound with its top bit set
func.func @unsigned_bound(%x: !x, %w: !w) {
  %n = arith.constant 200 : i8
  call @repeat(%x, %w, %n) : (!x, !w, i8) -> ()
  return
}

// CHECK-LABEL: @unsigned_quotient
//       CHECK:   forward: unknown, because the value of a result of 'arith.divui'
func.func @unsigned_quotient(%x: !x, %w: !w) {
  %c100 = arith.constant 100 : i8
  %c200 = arith.constant 200 : i8
  %n = arith.divui %c200, %c100 : i8
  call @repeat(%x, %w, %n) : (!x, !w, i8) -> ()
  return
}

// CHECK-LABEL: @wrapped_constant
//       CHECK:   forward: unknown, because the value of a result of 'arith.trunci'
func.func @wrapped_constant(%x: !x, %w: !w) {
  %wide = arith.constant 259 : i32
  %n = arith.trunci %wide : i32 to i8
  call @repeat(%x, %w, %n) : (!x, !w, i8) -> ()
  return
}

// CHECK-LABEL: @wrapped_size
//       CHECK:   forward: unknown, because the value of a result of 'arith.index_cast'
func.func @wrapped_size(%x: !x, %w: !w) {
  %c1 = arith.constant 1 : index
  %tokens = tensor.dim %x, %c1 : !x
  %n = arith.index_cast %tokens : index to i8
  call @repeat(%x, %w, %n) : (!x, !w, i8) -> ()
  return
}

// An unknown does no harm where it multiplies nothing, or nothing hangs on it.
// CHECK-LABEL: @harmless_unknowns
//       CHECK:   forward: 6{{$}}
func.func @harmless_unknowns(%x: !x, %w: !w, %n: index, %flag: i1) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c9 = arith.constant 9 : index
  %y = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %x) -> !x {
    %next = arith.addf %sum, %x : !x
    scf.yield %next : !x
  }
  scf.if %flag {
    func.call @layer(%y, %w) : (!x, !w) -> !x
  } else {
    func.call @layer(%x, %w) : (!x, !w) -> !x
  }
  %tokens = tensor.dim %x, %c1 : !x
  scf.for %i = %c9 to %tokens step %c1 {
    func.call @declared(%x) : (!x) -> ()
  }
  return
}

// CHECK-LABEL: @growing_tensor
//       CHECK:   forward: unknown, because the size of argument 1 of 'scf.for' at {{.*}} cannot be derived
func.func @growing_tensor(%x: !x, %w: !w) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c9 = arith.constant 9 : index
  scf.for %i = %c0 to %c9 step %c1 iter_args(%cache = %x) -> !x {
    %y = func.call @layer(%cache, %w) : (!x, !w) -> !x
    %longer = tensor.concat dim(1) %y, %x : (!x, !x) -> !x
    scf.yield %longer : !x
  }
  return
}

// CHECK-LABEL: @swapping_gradients
//       CHECK:   forward: unknown, because the need for gradients never settles in 'scf.for'
func.func @swapping_gradients(%x: !x, %frozen: !w {gdn.frozen}, %trained: !w) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c9 = arith.constant 9 : index
  scf.for %i = %c0 to %c9 step %c1 iter_args(%a = %frozen, %b = %trained) -> (!w, !w) {
    func.call @layer(%x, %a) : (!x, !w) -> !x
    scf.yield %b, %a : !w, !w
  }
  return
}

// CHECK-LABEL: @division_by_zero
//       CHECK:   forward: unknown, because a size is divided by zero
func.func @division_by_zero(%w: !w) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = arith.divsi %c1, %c0 : index
  %x = tensor.empty(%n) : !x
  call @layer(%x, %w) : (!x, !w) -> !x
  return
}

// CHECK-LABEL: @long_sum
//       CHECK:   forward: unknown, because a loop has too many different iterations to add up
func.func @long_sum(%w: !w) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = arith.constant 1000000000000 : index
  scf.for %i = %c0 to %n step %c1 {
    %x = tensor.empty(%i) : !x
    func.call @layer(%x, %w) : (!x, !w) -> !x
  }
  return
}
