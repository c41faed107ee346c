// RUN: gdn-opt %s --split-input-file --verify-diagnostics --pass-pipeline='builtin.module(tile.kernel(tilegpu-split-roles))'

// expected-error @below {{'tile.roles' needs a list of 1 to 15 dictionaries}}
tile.kernel @misspelt() attributes {tile.roles = [{name = "a", warps = 4, register = 40}]} {
  %id = tile.program_id 0
}

// -----

// expected-error @below {{two roles are called 'a'}}
tile.kernel @twice() attributes {tile.roles = [{name = "a", warps = 4}, {name = "a", warps = 1}]} {
  %id = tile.program_id 0
}

// -----

// expected-error @below {{role 'b' has 4 warps, but roles need powers of two, the widest first}}
tile.kernel @order() attributes {tile.roles = [{name = "a", warps = 1}, {name = "b", warps = 4}]} {
  %id = tile.program_id 0
}

// -----

// expected-error @below {{role 'b' needs a multiple of 8 registers from 24 to 256, got 0}}
tile.kernel @some() attributes {tile.roles = [{name = "a", warps = 4, registers = 40}, {name = "b", warps = 4}]} {
  %id = tile.program_id 0
}

// -----

// expected-error @below {{role 'b' shares a group of four warps, so it needs 40 registers too, got 48}}
tile.kernel @group() attributes {tile.roles = [
    {name = "a", warps = 1, registers = 40}, {name = "b", warps = 1, registers = 48}]} {
  %id = tile.program_id 0
}

// -----

// expected-error @below {{the roles' warps ask for 2080 registers a lane together, but there are 2016}}
tile.kernel @greedy() attributes {tile.roles = [
    {name = "a", warps = 8, registers = 240}, {name = "b", warps = 1, registers = 40}]} {
  %id = tile.program_id 0
}

// -----

tile.kernel @unlisted() attributes {tile.roles = [{name = "a", warps = 4}]} {
  // expected-error @below {{has the role "b", which its kernel does not list}}
  %i = tile.iota {tile.role = "b"} : tensor<16xi32>
}

// -----

// expected-error @below {{kernel 'unordered' both loads and stores its argument 0, so only one role may use it}}
tile.kernel @unordered(%x: memref<16xf32>) attributes {tile.roles = [{name = "a", warps = 1}, {name = "b", warps = 1}]} {
  %c0 = arith.constant 0 : index
  %t = tile.load %x[%c0] along [0] {tile.role = "b"} : memref<16xf32> -> tensor<16xf32>
  tile.store %t, %x[%c0] along [0] : tensor<16xf32> -> memref<16xf32>
}

// -----

tile.kernel @sizes() {
  %a = tilegpu.alloc : !tilegpu.shared<tensor<64x32xbf16>>
  // expected-error @below {{needs operands whose sizes and types make a product}}
  %c = tilegpu.wgmma %a, %a : (!tilegpu.shared<tensor<64x32xbf16>>, !tilegpu.shared<tensor<64x32xbf16>>) -> tensor<64x32xf32>
}
