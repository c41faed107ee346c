// RUN: gdn-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{'window' cannot be negative, got -1}}
#mask = #gdn.mask<causal, window = -1>

// -----

// expected-error @below {{'chunk' cannot be negative, got -1}}
#mask = #gdn.mask<causal, chunk = -1>

// -----

func.func @unknown_option(%q: tensor<1x?x4x8xf32>, %k: tensor<1x?x2x8xf32>) {
  // expected-error @below {{has no option "window"}}
  %o = gdn.attention #gdn.determinism<det> #gdn.mask<causal> %q, %k, %k {window = 4}
      : tensor<1x?x4x8xf32>, tensor<1x?x2x8xf32>, tensor<1x?x2x8xf32> -> tensor<1x?x4x8xf32>
  return
}

// -----

func.func @dynamic_heads(%q: tensor<1x?x?x8xf32>, %k: tensor<1x?x2x8xf32>) {
  // expected-error @below {{needs 'q' as [B, T, H, K], got 'tensor<1x?x?x8xf32>': H must be static and positive}}
  %o = gdn.attention #gdn.determinism<det> #gdn.mask<causal> %q, %k, %k
      : tensor<1x?x?x8xf32>, tensor<1x?x2x8xf32>, tensor<1x?x2x8xf32> -> tensor<1x?x?x8xf32>
  return
}

// -----

func.func @wrong_key_size(%q: tensor<1x?x4x8xf32>, %k: tensor<1x?x2x9xf32>) {
  // expected-error @below {{needs 'k' as [B, S, HK, K], got 'tensor<1x?x2x9xf32>': K is 8 in 'q'}}
  %o = gdn.attention #gdn.determinism<det> #gdn.mask<causal> %q, %k, %k
      : tensor<1x?x4x8xf32>, tensor<1x?x2x9xf32>, tensor<1x?x2x9xf32> -> tensor<1x?x4x8xf32>
  return
}

// -----

func.func @wrong_value_heads(%q: tensor<1x?x4x8xf32>, %k: tensor<1x?x2x8xf32>, %v: tensor<1x?x4x8xf32>) {
  // expected-error @below {{needs 'v' as [B, S, HK, V], got 'tensor<1x?x4x8xf32>': HK is 2 in 'k'}}
  %o = gdn.attention #gdn.determinism<det> #gdn.mask<causal> %q, %k, %v
      : tensor<1x?x4x8xf32>, tensor<1x?x2x8xf32>, tensor<1x?x4x8xf32> -> tensor<1x?x4x8xf32>
  return
}

// -----

func.func @wrong_output(%q: tensor<1x?x4x8xf32>, %k: tensor<1x?x2x8xf32>, %v: tensor<1x?x2x5xf32>) {
  // expected-error @below {{needs 'output' as [B, T, H, V], got 'tensor<1x?x4x8xf32>': V is 5 in 'v'}}
  %o = gdn.attention #gdn.determinism<det> #gdn.mask<causal> %q, %k, %v
      : tensor<1x?x4x8xf32>, tensor<1x?x2x8xf32>, tensor<1x?x2x5xf32> -> tensor<1x?x4x8xf32>
  return
}

// -----

func.func @mixed_types(%q: tensor<1x?x4x8xf32>, %k: tensor<1x?x2x8xf16>) {
  // expected-error @below {{all of {q, k, v, output} have same element type}}
  %o = gdn.attention #gdn.determinism<det> #gdn.mask<causal> %q, %k, %k
      : tensor<1x?x4x8xf32>, tensor<1x?x2x8xf16>, tensor<1x?x2x8xf16> -> tensor<1x?x4x8xf32>
  return
}

// -----

func.func @uneven_groups(%q: tensor<1x?x4x8xf32>, %k: tensor<1x?x3x8xf32>) {
  // expected-error @below {{needs the 4 heads of 'q' to be a multiple of the 3 heads of 'k' and 'v'}}
  %o = gdn.attention #gdn.determinism<det> #gdn.mask<causal> %q, %k, %k
      : tensor<1x?x4x8xf32>, tensor<1x?x3x8xf32>, tensor<1x?x3x8xf32> -> tensor<1x?x4x8xf32>
  return
}

// -----

func.func @fewer_keys(%q: tensor<1x5x4x8xf32>, %k: tensor<1x4x2x8xf32>) {
  // expected-error @below {{needs at least as many keys as queries, got S = 4 and T = 5}}
  %o = gdn.attention #gdn.determinism<det> #gdn.mask<causal> %q, %k, %k
      : tensor<1x5x4x8xf32>, tensor<1x4x2x8xf32>, tensor<1x4x2x8xf32> -> tensor<1x5x4x8xf32>
  return
}

// -----

func.func @packed_with_more_keys(%q: tensor<1x5x4x8xf32>, %k: tensor<1x?x2x8xf32>, %v: tensor<1x6x2x8xf32>, %cu: tensor<?xi32>) {
  // expected-error @below {{needs as many keys as queries with 'cu_seqlens', got S = 6 and T = 5}}
  %o = gdn.attention #gdn.determinism<det> #gdn.mask<causal> %q, %k, %v cu_seqlens(%cu : tensor<?xi32>)
      : tensor<1x5x4x8xf32>, tensor<1x?x2x8xf32>, tensor<1x6x2x8xf32> -> tensor<1x5x4x8xf32>
  return
}

// -----

func.func @packed_batch(%q: tensor<2x?x4x8xf32>, %k: tensor<2x?x2x8xf32>, %cu: tensor<?xi32>) {
  // expected-error @below {{needs a batch of 1 with 'cu_seqlens', but 'q' has 2}}
  %o = gdn.attention #gdn.determinism<det> #gdn.mask<causal> %q, %k, %k cu_seqlens(%cu : tensor<?xi32>)
      : tensor<2x?x4x8xf32>, tensor<2x?x2x8xf32>, tensor<2x?x2x8xf32> -> tensor<2x?x4x8xf32>
  return
}

// -----

func.func @transposed_spans(%q: tensor<1x?x4x8xf32>, %k: tensor<1x?x2x8xf32>, %spans: tensor<2x?xi32>) {
  // expected-error @below {{needs 'spans' as [M, 2], got 'tensor<2x?xi32>'}}
  %o = gdn.attention #gdn.determinism<det> #gdn.mask<causal> %q, %k, %k spans(%spans : tensor<2x?xi32>)
      : tensor<1x?x4x8xf32>, tensor<1x?x2x8xf32>, tensor<1x?x2x8xf32> -> tensor<1x?x4x8xf32>
  return
}

// -----

func.func @bidirectional_spans(%q: tensor<1x?x4x8xf32>, %k: tensor<1x?x2x8xf32>, %spans: tensor<?x2xi32>) {
  // expected-error @below {{takes 'spans' only with a causal mask}}
  %o = gdn.attention #gdn.determinism<det> #gdn.mask<bidirectional> %q, %k, %k spans(%spans : tensor<?x2xi32>)
      : tensor<1x?x4x8xf32>, tensor<1x?x2x8xf32>, tensor<1x?x2x8xf32> -> tensor<1x?x4x8xf32>
  return
}

// -----

func.func @spans_in_a_batch(%q: tensor<2x?x4x8xf32>, %k: tensor<2x?x2x8xf32>, %spans: tensor<?x2xi32>) {
  // expected-error @below {{needs a batch of 1 with 'spans', got 2}}
  %o = gdn.attention #gdn.determinism<det> #gdn.mask<causal> %q, %k, %k spans(%spans : tensor<?x2xi32>)
      : tensor<2x?x4x8xf32>, tensor<2x?x2x8xf32>, tensor<2x?x2x8xf32> -> tensor<2x?x4x8xf32>
  return
}
