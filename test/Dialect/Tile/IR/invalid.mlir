// RUN: gdn-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{needs a string that is not empty for 'tile.name', got ""}}
func.func private @empty_name(index {tile.name = ""})

// -----

// expected-error @below {{needs a string that is not empty for 'tile.name', got 3}}
func.func private @number_as_name() -> (index {tile.name = 3})

// -----

// expected-error @below {{has the unknown argument attribute 'tile.nmae'}}
func.func private @misspelt(index {tile.nmae = "n"})

// -----

// expected-error @below {{has the unknown result attribute 'tile.strided'}}
func.func private @strided_result() -> (memref<?xf32> {tile.strided})

// -----

// expected-error @below {{takes no value for 'tile.own_length', got false}}
tile.kernel @flag_with_value(%n: index {tile.own_length = false}) {
}

// -----

// expected-error @below {{takes 'tile.idle' with a size of 0 or more, on a kernel's memref<4xi64>}}
tile.kernel @idle_of_another_type(%idle: memref<?xi64> {tile.idle = 64}) {
}

// -----

// expected-error @below {{on an index of a kernel that has 'tile.idle'}}
tile.kernel @blocks_alone(%blocks: index {tile.blocks}) {
}

// -----

// expected-error @below {{takes no value for 'tile.in_place', got false}}
func.func private @in_place_with_value(memref<?xf32> {tile.in_place = false})

// -----

// expected-error @below {{needs a power of two for 'tile.alignment', got 12}}
tile.kernel @odd_alignment(%x: memref<?xf32> {tile.alignment = 12}) {
}

// -----

// expected-error @below {{needs a power of two for 'tile.alignment', got 16 : i32}}
tile.kernel @narrow_alignment(%x: memref<?xf32> {tile.alignment = 16 : i32}) {
}

// -----

// expected-error @below {{needs a power of two for 'tile.alignment', got -9223372036854775808}}
tile.kernel @negative_alignment(%x: memref<?xf32> {tile.alignment = -9223372036854775808}) {
}

// -----

// expected-error @below {{needs a power of two for 'tile.alignment', got "16"}}
tile.kernel @text_as_alignment(%x: memref<?xf32> {tile.alignment = "16"}) {
}

// -----

func.func @strided_workspace() {
  // expected-error @below {{makes dense buffers only}}
  %w = tile.workspace() : memref<4xf32, strided<[2]>>
  return
}

// -----

func.func @missing_size(%n: index) {
  // expected-error @below {{needs one operand for each dynamic size: 'memref<?x?xf32>' has 2 but got 1}}
  %w = tile.workspace(%n) : memref<?x?xf32>
  return
}

// -----

tile.kernel @workspace_in_kernel() {
  // expected-error @below {{expects parent op 'func.func'}}
  %w = tile.workspace() : memref<4xf32>
}

// -----

tile.kernel @k(%n: index) {
}

func.func @no_axes(%n: index) {
  // expected-error @below {{needs a grid of 1 to 3 axes, got 0}}
  tile.launch @k grid() (%n) : index
  return
}

// -----

tile.kernel @k(%n: index) {
}

func.func @four_axes(%n: index) {
  // expected-error @below {{needs a grid of 1 to 3 axes, got 4}}
  tile.launch @k grid(%n, %n, %n, %n) (%n) : index
  return
}

// -----

func.func @not_a_kernel(%n: index) {
  // expected-error @below {{launches @not_a_kernel, which is not a tile.kernel}}
  tile.launch @not_a_kernel grid(%n) (%n) : index
  return
}

// -----

tile.kernel @k(%n: index) {
}

func.func @too_many(%n: index) {
  // expected-error @below {{passes 2 arguments but @k takes 1}}
  tile.launch @k grid(%n) (%n, %n) : index, index
  return
}

// -----

tile.kernel @k(%n: index) {
}

func.func @wrong_type(%n: index, %x: f32) {
  // expected-error @below {{passes 'f32' as argument 0 but @k takes 'index'}}
  tile.launch @k grid(%n) (%x) : f32
  return
}

// -----

func.func @float_boundaries(%cu: memref<?xf32>, %n: index) {
  // expected-error @below {{operand #0 must be 1D memref of}}
  tile.require_boundaries %cu, %n : memref<?xf32>
  return
}

// -----

// expected-error @below {{cannot return a value; store it to a memref}}
tile.kernel @returns(%x: f32) -> f32 {
}

// -----

// expected-error @below {{region with 1 blocks}}
tile.kernel @no_body(f32)

// -----

// expected-error @below {{but argument 1 is 'i32'}}
tile.kernel @integer(%n: index, %x: i32) {
}

// -----

// expected-error @below {{but argument 1 is 'memref<?xf64>'}}
tile.kernel @doubles(%n: index, %x: memref<?xf64>) {
}

// -----

// expected-error @below {{but argument 1 is 'memref<?xf32, 3>'}}
tile.kernel @memory_space(%n: index, %x: memref<?xf32, 3>) {
}

// -----

// expected-error @below {{takes index, f32 and strided memrefs}}
tile.kernel @not_strided(%x: memref<8xf32, affine_map<(i) -> (i mod 4)>>) {
}

// -----

// expected-error @below {{attribute 'warps' failed to satisfy constraint}}
tile.kernel @odd_warps(%n: index) attributes {warps = 3 : i32} {
}

// -----

// expected-error @below {{attribute 'warps' failed to satisfy constraint}}
tile.kernel @many_warps(%n: index) attributes {warps = 32 : i32} {
}

// -----

// expected-error @below {{attribute 'stages' failed to satisfy constraint}}
tile.kernel @no_stages(%n: index) attributes {stages = 0 : i32} {
}

// -----

// expected-error @below {{attribute 'stages' failed to satisfy constraint}}
tile.kernel @many_stages(%n: index) attributes {stages = 9 : i32} {
}

// -----

func.func @fourth_axis() {
  // expected-error @below {{attribute 'axis' failed to satisfy constraint}}
  %id = tile.program_id 3
  return
}

// -----

func.func @narrow_edges(%e: memref<?xi32>, %i: index) {
  // expected-error @below {{operand #0 must be 1D memref of 64-bit}}
  %s:2 = tile.span %e[%i] : memref<?xi32>
  return
}

// -----

func.func @empty_pieces(%e: memref<?xi64>, %i: index) {
  // expected-error @below {{attribute 'size' failed to satisfy constraint}}
  %p:2 = tile.find_piece %e[%i] size 0 : memref<?xi64>
  return
}

// -----

func.func @converts(%x: memref<?x?xf32>, %i: index) {
  // expected-error @below {{does not convert: the memref holds 'f32' but the tile 'f16'}}
  %t = tile.load %x[%i, %i] along [0] : memref<?x?xf32> -> tensor<16xf16>
  return
}

// -----

func.func @one_offset(%x: memref<?x?xf32>, %i: index) {
  // expected-error @below {{needs one offset for each of the memref's 2 dimensions, got 1}}
  %t = tile.load %x[%i] along [0] : memref<?x?xf32> -> tensor<16xf32>
  return
}

// -----

func.func @along_nothing(%x: memref<?x?xf32>, %i: index) {
  // expected-error @below {{needs 'along' to name 1 of the memref's 2 dimensions in increasing order, got []}}
  %t = tile.load %x[%i, %i] along [] : memref<?x?xf32> -> tensor<16xf32>
  return
}

// -----

func.func @along_too_few(%x: memref<?x?xf32>, %i: index) {
  // expected-error @below {{needs 'along' to name 2 of the memref's 2 dimensions in increasing order, got [0]}}
  %t = tile.load %x[%i, %i] along [0] : memref<?x?xf32> -> tensor<16x16xf32>
  return
}

// -----

func.func @along_negative(%x: memref<?x?xf32>, %i: index) {
  // expected-error @below {{needs 'along' to name 1 of the memref's 2 dimensions in increasing order, got [-1]}}
  %t = tile.load %x[%i, %i] along [-1] : memref<?x?xf32> -> tensor<16xf32>
  return
}

// -----

func.func @along_too_far(%x: memref<?x?xf32>, %i: index) {
  // expected-error @below {{needs 'along' to name 1 of the memref's 2 dimensions in increasing order, got [2]}}
  %t = tile.load %x[%i, %i] along [2] : memref<?x?xf32> -> tensor<16xf32>
  return
}

// -----

func.func @along_decreasing(%x: memref<?x?xf32>, %i: index) {
  // expected-error @below {{needs 'along' to name 2 of the memref's 2 dimensions in increasing order, got [1, 0]}}
  %t = tile.load %x[%i, %i] along [1, 0] : memref<?x?xf32> -> tensor<16x16xf32>
  return
}

// -----

func.func @along_repeated(%x: memref<?x?xf32>, %i: index) {
  // expected-error @below {{needs 'along' to name 2 of the memref's 2 dimensions in increasing order, got [1, 1]}}
  %t = tile.load %x[%i, %i] along [1, 1] : memref<?x?xf32> -> tensor<16x16xf32>
  return
}

// -----

func.func @one_extent(%x: memref<?x?xf32>, %i: index) {
  // expected-error @below {{needs one valid extent for each of the tile's 2 axes, got 1}}
  %t = tile.load %x[%i, %i] along [0, 1] valid [%i] : memref<?x?xf32> -> tensor<16x16xf32>
  return
}

// -----

func.func @ragged_tile(%x: memref<?x?xf32>, %i: index) {
  // expected-error @below {{tile (static sizes, multiples of 16)}}
  %t = tile.load %x[%i, %i] along [0] : memref<?x?xf32> -> tensor<24xf32>
  return
}

// -----

func.func @empty_tile(%x: memref<?x?xf32>, %i: index) {
  // expected-error @below {{tile (static sizes, multiples of 16)}}
  %t = tile.load %x[%i, %i] along [0] : memref<?x?xf32> -> tensor<0xf32>
  return
}

// -----

func.func @dynamic_tile(%x: memref<?x?xf32>, %i: index) {
  // expected-error @below {{tile (static sizes, multiples of 16)}}
  %t = tile.load %x[%i, %i] along [0] : memref<?x?xf32> -> tensor<?xf32>
  return
}

// -----

func.func @scalar_tile(%x: memref<?x?xf32>, %i: index) {
  // expected-error @below {{tile (static sizes, multiples of 16)}}
  %t = tile.load %x[%i, %i] along [0] : memref<?x?xf32> -> tensor<f32>
  return
}

// -----

func.func @cube(%x: memref<?x?xf32>, %i: index) {
  // expected-error @below {{tile (static sizes, multiples of 16)}}
  %t = tile.load %x[%i, %i] along [0] : memref<?x?xf32> -> tensor<16x16x16xf32>
  return
}

// -----

func.func @store_converts(%x: memref<?x?xf32>, %i: index, %t: tensor<16xbf16>) {
  // expected-error @below {{'tile.store' op does not convert}}
  tile.store %t, %x[%i, %i] along [1] : tensor<16xbf16> -> memref<?x?xf32>
  return
}

// -----

func.func @atomic_offsets(%x: memref<?x?xf32>, %i: index, %t: tensor<16xf32>) {
  // expected-error @below {{'tile.atomic_add' op needs one offset}}
  tile.atomic_add %t, %x[%i] along [1] : tensor<16xf32> -> memref<?x?xf32>
  return
}

// -----

func.func @inner_sizes(%a: tensor<16x32xf16>, %b: tensor<48x16xf16>, %c: tensor<16x16xf32>) {
  // expected-error @below {{needs matching inner sizes: 'lhs' has 32 columns but 'rhs' has 48 rows}}
  %d = tile.dot %a, %b, %c : tensor<16x32xf16>, tensor<48x16xf16> -> tensor<16x16xf32>
  return
}

// -----

func.func @accumulator_rows(%a: tensor<16x32xf16>, %b: tensor<32x48xf16>, %c: tensor<32x48xf32>) {
  // expected-error @below {{gives a 16x48 product but the accumulator is 'tensor<32x48xf32>'}}
  %d = tile.dot %a, %b, %c : tensor<16x32xf16>, tensor<32x48xf16> -> tensor<32x48xf32>
  return
}

// -----

func.func @accumulator_columns(%a: tensor<16x32xf16>, %b: tensor<32x48xf16>, %c: tensor<16x32xf32>) {
  // expected-error @below {{gives a 16x48 product but the accumulator is 'tensor<16x32xf32>'}}
  %d = tile.dot %a, %b, %c : tensor<16x32xf16>, tensor<32x48xf16> -> tensor<16x32xf32>
  return
}

// -----

func.func @mixed_operands(%a: tensor<16x16xf16>, %b: tensor<16x16xbf16>, %c: tensor<16x16xf32>) {
  // expected-error @below {{all of {lhs, rhs} have same element type}}
  %d = tile.dot %a, %b, %c : tensor<16x16xf16>, tensor<16x16xbf16> -> tensor<16x16xf32>
  return
}

// -----

func.func @narrow_accumulator(%a: tensor<16x16xf16>, %b: tensor<16x16xf16>, %c: tensor<16x16xf16>) {
  // expected-error @below {{operand #2 must be 2D tile}}
  %d = tile.dot %a, %b, %c : tensor<16x16xf16>, tensor<16x16xf16> -> tensor<16x16xf16>
  return
}

// -----

func.func @no_such_axis(%x: tensor<16xf32>) {
  // expected-error @below {{'tile.reduce' op has no axis 1 in 'tensor<16xf32>'}}
  %y = tile.reduce add %x axis 1 : tensor<16xf32>
  return
}

// -----

func.func @negative_axis(%x: tensor<16x16xf32>) {
  // expected-error @below {{'tile.reduce' op has no axis -1 in}}
  %y = tile.reduce max %x axis -1 : tensor<16x16xf32>
  return
}

// -----

func.func @cumsum_of_matrix(%x: tensor<16x16xf32>) {
  // expected-error @below {{operand #0 must be 1D tile}}
  %y = tile.cumsum %x : tensor<16x16xf32>
  return
}

// -----

func.func @oblong(%x: tensor<16x32xf32>) {
  // expected-error @below {{needs a square matrix, got 'tensor<16x32xf32>'}}
  %y = tile.tri_inverse %x : tensor<16x32xf32>
  return
}

// -----

func.func @wrong_axis(%x: tensor<16xf32>) {
  // expected-error @below {{along axis 0 needs a vector of 32, got 'tensor<16xf32>'}}
  %y = tile.broadcast %x axis 0 : tensor<16xf32> -> tensor<16x32xf32>
  return
}

// -----

func.func @third_axis(%x: tensor<16xf32>) {
  // expected-error @below {{attribute 'axis' failed to satisfy constraint}}
  %y = tile.broadcast %x axis 2 : tensor<16xf32> -> tensor<16x32xf32>
  return
}

// -----

func.func @transposed_vector(%x: tensor<16xf32>) {
  // expected-error @below {{'tile.transpose' op needs a matrix, got 'tensor<16xf32>'}}
  %y = tile.transpose %x : tensor<16xf32>
  return
}

// -----

func.func @float_iota() {
  // expected-error @below {{result #0 must be 1D tile}}
  %i = tile.iota : tensor<16xf32>
  return
}

// -----

func.func @decayed_rows_differ(%x: tensor<16x32xf32>, %g: tensor<16x16xf32>) {
  // expected-error @below {{needs its rows as 'gates' has them, 'tensor<16x16xf32>', got 'tensor<16x32xf32>'}}
  %p = tile.decayed_dot [%x], %x, %g : (tensor<16x32xf32>, tensor<16x32xf32>, tensor<16x16xf32>) -> tensor<16x16xf32>
  return
}

// -----

func.func @decayed_product_is_oblong(%x: tensor<16x32xf32>) {
  // expected-error @below {{has products of 'tensor<16x16xf32>', got 'tensor<16x32xf32>'}}
  %p = tile.decayed_dot [%x], %x, %x : (tensor<16x32xf32>, tensor<16x32xf32>, tensor<16x32xf32>) -> tensor<16x32xf32>
  return
}

// -----

func.func @decayed_product_is_missing(%x: tensor<16x16xf32>) {
  // expected-error @below {{needs at least one 'lhs', and one product for each}}
  %p = tile.decayed_dot [%x, %x], %x, %x : (tensor<16x16xf32>, tensor<16x16xf32>, tensor<16x16xf32>, tensor<16x16xf32>) -> tensor<16x16xf32>
  return
}

// -----

func.func @decayed_gradient_is_missing(%x: tensor<16x16xf32>) {
  // expected-error @below {{gives one gradient for each 'lhs', and two more}}
  %d:2 = tile.decayed_dot_backward [%x], %x, %x, [%x] : (tensor<16x16xf32>, tensor<16x16xf32>, tensor<16x16xf32>, tensor<16x16xf32>) -> (tensor<16x16xf32>, tensor<16x16xf32>)
  return
}

// -----

func.func @slice_of_columns(%x: tensor<32x32xf32>, %i: index) {
  // expected-error @below {{takes whole rows, but these have 32 columns and the result is 'tensor<16x16xf32>'}}
  %s = tile.slice %x[%i] valid %i : tensor<32x32xf32> -> tensor<16x16xf32>
  return
}

// -----

func.func @field_is_misaligned(%pool: memref<?x?xui8, strided<[?, 1]>>) {
  // expected-error @below {{and an offset in them, at multiples of 16 bytes}}
  %f = tile.field %pool at 8 : memref<?x?xui8, strided<[?, 1]>> -> memref<?x4xf32, strided<[?, 1]>>
  return
}

// -----

func.func @field_has_gaps(%pool: memref<?x?xui8, strided<[?, 1]>>) {
  // expected-error @below {{must give a dense array of static size for each row}}
  %f = tile.field %pool at 16 : memref<?x?xui8, strided<[?, 1]>> -> memref<?x4xf32, strided<[?, 2]>>
  return
}
