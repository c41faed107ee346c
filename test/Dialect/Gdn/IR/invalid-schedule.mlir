// RUN: gdn-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{'chunk' must be 16, 32 or 64, got 48}}
module attributes {gdn.schedule = #gdn.schedule<mma, chunk = 48, slice = 64, stages = 2>} {}

// -----

// expected-error @below {{'slice' must be a multiple of 16 up to 4096, got 0}}
module attributes {gdn.schedule = #gdn.schedule<simd, chunk = 16, slice = 0, stages = 1>} {}

// -----

// expected-error @below {{'slice' must be a multiple of 16 up to 4096, got 24}}
module attributes {gdn.schedule = #gdn.schedule<simd, chunk = 16, slice = 24, stages = 1>} {}

// -----

// expected-error @below {{'slice' must be a multiple of 16 up to 4096, got 4112}}
module attributes {gdn.schedule = #gdn.schedule<simd, chunk = 16, slice = 4112, stages = 1>} {}

// -----

// expected-error @below {{'slice' must be a power of two for 'mma', got 48}}
module attributes {gdn.schedule = #gdn.schedule<mma, chunk = 64, slice = 48, stages = 2>} {}

// -----

// expected-error @below {{'stages' must be from 1 to 8, got 0}}
module attributes {gdn.schedule = #gdn.schedule<mma, chunk = 64, slice = 64, stages = 0>} {}

// -----

// expected-error @below {{'stages' must be from 1 to 8, got 9}}
module attributes {gdn.schedule = #gdn.schedule<mma, chunk = 64, slice = 64, stages = 9>} {}
