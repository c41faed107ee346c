// RUN: gdn-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{'segment' must be a multiple of 64 from 64 to 16777216, got 0}}
module attributes {gdn.mode = #gdn.determinism<det, segment = 0>} {}

// -----

// expected-error @below {{'segment' must be a multiple of 64 from 64 to 16777216, got 100}}
module attributes {gdn.mode = #gdn.determinism<det, segment = 100>} {}

// -----

// expected-error @below {{'segment' must be a multiple of 64 from 64 to 16777216, got 16777280}}
module attributes {gdn.mode = #gdn.determinism<nondet, segment = 16777280>} {}

// -----

!x = tensor<?x?x2x16xf32>
!g = tensor<?x?x2xf32>
!m = tensor<?x2x16x16xf32, #gdn.determinism<det>>
!h = tensor<?x2x16x16xf32, #gdn.determinism<det>>
func.func @f(%x: !x, %g: !g) {
  // expected-error @below {{takes no 'segment', since each of its sequences is one}}
  %m, %h = gdn.delta_rule_summary #gdn.determinism<det, segment = 64> %x, %x, %x, %g, %g
      : !x, !x, !x, !g, !g -> !m, !h
  return
}

// -----

!x = tensor<?x?x2x16xf32>
!g = tensor<?x?x2xf32>
!m = tensor<?x2x16x16xf32, #gdn.determinism<det>>
!h = tensor<?x2x16x16xf32>
func.func @f(%x: !x, %g: !g) {
  // expected-error @below {{needs the type of 'state' to have the encoding #gdn.determinism<det>}}
  %m, %h = gdn.delta_rule_summary #gdn.determinism<det> %x, %x, %x, %g, %g
      : !x, !x, !x, !g, !g -> !m, !h
  return
}

// -----

!x = tensor<?x?x2x16xf32>
!g = tensor<?x?x2xf32>
!m = tensor<?x2x16x16xf32>
!h = tensor<?x2x16x16xf32, #gdn.determinism<det>>
func.func @f(%x: !x, %g: !g) {
  // expected-error @below {{needs the type of 'transition' to have the encoding #gdn.determinism<det>}}
  %m, %h = gdn.delta_rule_summary #gdn.determinism<det> %x, %x, %x, %g, %g
      : !x, !x, !x, !g, !g -> !m, !h
  return
}

// -----

!x = tensor<?x?x2x16xf32>
!g = tensor<?x?x2xf32>
!m = tensor<?x2x16x32xf32, #gdn.determinism<det>>
!h = tensor<?x2x16x16xf32, #gdn.determinism<det>>
func.func @f(%x: !x, %g: !g) {
  // expected-error @below {{needs 'transition' as [N, HV, K, K]}}
  %m, %h = gdn.delta_rule_summary #gdn.determinism<det> %x, %x, %x, %g, %g
      : !x, !x, !x, !g, !g -> !m, !h
  return
}

// -----

!x = tensor<?x?x2x16xf32>
!g = tensor<?x?x2xf32>
!m = tensor<?x2x16x16xf32, #gdn.determinism<det>>
!h = tensor<?x2x16x32xf32, #gdn.determinism<det>>
func.func @f(%x: !x, %g: !g) {
  // expected-error @below {{needs 'state' as [N, HV, K, V]}}
  %m, %h = gdn.delta_rule_summary #gdn.determinism<det> %x, %x, %x, %g, %g
      : !x, !x, !x, !g, !g -> !m, !h
  return
}

// -----

!x = tensor<?x?x2x16xf32>
!g = tensor<?x?x2xf32>
!m = tensor<?x2x16x16xf32, #gdn.determinism<det>>
!h = tensor<?x2x16x16xf32, #gdn.determinism<det>>
func.func @f(%x: !x, %g: !g) {
  // expected-error @below {{is 'nondet', but 'tensor<?x2x16x16xf32, #gdn.determinism<det>>' belongs to 'det'}}
  %m, %h = gdn.delta_rule_summary #gdn.determinism<nondet> %x, %x, %x, %g, %g
      : !x, !x, !x, !g, !g -> !m, !h
  return
}

// -----

!x = tensor<?x?x2x16xf32>
!g = tensor<?x?x2xf32>
!s = tensor<?x2x16x16xf32>
!h = tensor<?x2x16x16xf32>
func.func @f(%x: !x, %g: !g, %s: !s) {
  // expected-error @below {{needs the type of 'd_state' to have the encoding}}
  %h = gdn.delta_rule_summary_backward #gdn.determinism<det> %x, %x, %x, %g, %g, %x
      d_final_state(%s : !s) : !x, !x, !x, !g, !g -> !h
  return
}

// -----

!x = tensor<?x?x2x16xf32>
!g = tensor<?x?x2xf32>
!s = tensor<?x3x16x16xf32>
!h = tensor<?x2x16x16xf32, #gdn.determinism<det>>
func.func @f(%x: !x, %g: !g, %s: !s) {
  // expected-error @below {{needs 'd_final_state' as [N, HV, K, V]}}
  %h = gdn.delta_rule_summary_backward #gdn.determinism<det> %x, %x, %x, %g, %g, %x
      d_final_state(%s : !s) : !x, !x, !x, !g, !g -> !h
  return
}

// -----

!x = tensor<?x?x2x16xf32>
!g = tensor<?x?x2xf32>
!s = tensor<?x2x16x16xf32, #gdn.determinism<nondet>>
func.func @f(%x: !x, %g: !g, %saved: !s) {
  // expected-error @below {{is 'det', but 'tensor<?x2x16x16xf32, #gdn.determinism<nondet>>' belongs to 'nondet'}}
  %d:6 = gdn.gated_delta_rule_backward #gdn.determinism<det> %x, %x, %x, %g, %g, %x
      initial_state(%saved : !s) : !x, !x, !x, !g, !g
  return
}

// -----

!h = tensor<?x?x2x16x32xf32, #gdn.determinism<det>>
!m = tensor<?x?x2x16x16xf32, #gdn.determinism<nondet>>
!s = tensor<?x2x16x32xf32>
func.func @f(%h: !h, %m: !m, %s: !s) {
  // expected-error @below {{belongs to 'nondet'}}
  %r = gdn.delta_rule_fold #gdn.determinism<det> %h, %m initial_state(%s : !s) : !h, !m
  return
}

// -----

!h = tensor<?x?x2x16x32xf32>
!m = tensor<?x?x2x16x16xf32, #gdn.determinism<det>>
!s = tensor<?x2x16x32xf32>
func.func @f(%h: !h, %m: !m, %s: !s) {
  // expected-error @below {{needs the type of 'summaries' to have the encoding}}
  %r = gdn.delta_rule_fold #gdn.determinism<det> %h, %m initial_state(%s : !s) : !h, !m
  return
}

// -----

!h = tensor<?x?x2x16x32xf32, #gdn.determinism<det>>
!m = tensor<?x?x2x16x16xf32>
!s = tensor<?x2x16x32xf32>
func.func @f(%h: !h, %m: !m, %s: !s) {
  // expected-error @below {{needs the type of 'transitions' to have the encoding}}
  %r = gdn.delta_rule_fold #gdn.determinism<det> %h, %m initial_state(%s : !s) : !h, !m
  return
}

// -----

!h = tensor<?x?x2x16x32xf32, #gdn.determinism<det>>
!m = tensor<?x?x2x16x16xf32, #gdn.determinism<det>>
!s = tensor<?x2x16x32xf32>
func.func @f(%h: !h, %m: !m, %s: !s) {
  // expected-error @below {{needs 'transitions' as [B, T, HV, K, K]}}
  %r = gdn.delta_rule_fold #gdn.determinism<det> %h, %m initial_state(%s : !s) {state_v_first} : !h, !m
  return
}

// -----

!h = tensor<?x?x2x16x32xf32, #gdn.determinism<det>>
!m = tensor<?x?x2x16x16xf32, #gdn.determinism<det>>
!s = tensor<?x2x32x16xf32>
func.func @f(%h: !h, %m: !m, %s: !s) {
  // expected-error @below {{needs 'initial_state' as [N, HV, K, V]}}
  %r = gdn.delta_rule_fold #gdn.determinism<det> %h, %m initial_state(%s : !s) : !h, !m
  return
}

// -----

!h = tensor<?x?x2x16x300xf32, #gdn.determinism<det>>
!m = tensor<?x?x2x16x16xf32, #gdn.determinism<det>>
!s = tensor<?x2x16x300xf32>
func.func @f(%h: !h, %m: !m, %s: !s) {
  // expected-error @below {{takes heads of at most 256, got K = 16 and V = 300}}
  %r = gdn.delta_rule_fold #gdn.determinism<det> %h, %m initial_state(%s : !s) : !h, !m
  return
}

// -----

!h = tensor<?x?x2x16x32xf32, #gdn.determinism<det>>
!m = tensor<?x?x2x16x16xf32, #gdn.determinism<det>>
!s = tensor<?x2x16x32xf32>
func.func @f(%h: !h, %m: !m, %s: !s) {
  // expected-error @below {{has no option "reversed"}}
  %r = gdn.delta_rule_fold #gdn.determinism<det> %h, %m initial_state(%s : !s) {reversed} : !h, !m
  return
}
