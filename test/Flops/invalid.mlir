// RUN: gdn-opt %s --gdn-print-flops --split-input-file --verify-diagnostics -o /dev/null

// expected-error @below {{a recursion cannot be counted: @even calls @odd calls @even}}
func.func @entry() {
  call @even() : () -> ()
  return
}
func.func private @even() {
  call @odd() : () -> ()
  return
}
func.func private @odd() {
  call @even() : () -> ()
  return
}

// -----

// expected-error @below {{a recursion cannot be counted: @itself calls @itself}}
func.func @itself() {
  call @itself() : () -> ()
  return
}

// -----

// expected-error-re @below {{gdn.part on 'arith.constant' at {{.*}} must be a string}}
func.func @label() {
  arith.constant {gdn.part = 1} 0 : index
  return
}

// -----

// expected-error @below {{is not known; an op takes gdn.part and gdn.frozen}}
func.func @misspelt_on_op() {
  arith.constant {gdn.label = "mlp"} 0 : index
  return
}

// -----

// expected-error @below {{is not known; a function takes gdn.part and gdn.images}}
func.func @frozen_function() attributes {gdn.frozen} { return }

// -----

// expected-error-re @below {{gdn.freeze on argument 0 of {{.*}} is not known; an argument takes gdn.holds and gdn.frozen}}
func.func @misspelt_on_argument(%w: tensor<1xf32> {gdn.freeze}) { return }

// -----

// expected-error @below {{takes no value}}
func.func @frozen_false(%w: tensor<1xf32> {gdn.frozen = false}) { return }

// -----

// expected-error @below {{must be one of tokens, batch, documents, patches, images, tiles, image_tokens, image_spans}}
func.func @holds(%x: tensor<?xf32> {gdn.holds = "words"}) { return }

// -----

// expected-error @below {{needs gdn.images on the function}}
func.func @no_layout(%x: tensor<?xf32> {gdn.holds = "patches"}) { return }

// -----

// expected-error @below {{needs a vector of integers}}
func.func @float_boundaries(%x: tensor<?xf32> {gdn.holds = "documents"}) { return }

// -----

// expected-error @below {{needs integers of the shape [M, 2]}}
func.func @flat_spans(%x: tensor<?xi32> {gdn.holds = "image_spans"}) attributes {gdn.images = {patch = 1}} { return }

// -----

// expected-error @below {{needs the shape [B, T, ...]}}
func.func @flat_batch(%x: tensor<?xf32> {gdn.holds = "batch"}) { return }

// -----

// expected-error @below {{needs a ranked tensor}}
func.func @scalar_tokens(%x: f32 {gdn.holds = "tokens"}) { return }

// -----

// expected-error @below {{needs a positive 'patch', and may have 'merge' and a 'side' or 'tile' of at least their product}}
func.func @no_patch() attributes {gdn.images = {merge = 2}} { return }

// -----

// expected-error @below {{needs a positive 'patch'}}
func.func @small_tile() attributes {gdn.images = {patch = 14, merge = 2, tile = 14}} { return }
