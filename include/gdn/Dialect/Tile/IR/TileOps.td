// The tile dialect: kernels over a grid, and the host code that launches them.

#ifndef GDN_DIALECT_TILE_IR_TILEOPS_TD
#define GDN_DIALECT_TILE_IR_TILEOPS_TD

include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpAsmInterface.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/ControlFlowInterfaces.td"
include "mlir/Interfaces/FunctionInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Tile_Dialect : Dialect {
  let name = "tile";
  let cppNamespace = "::gdn::tile";
  let summary = "Kernels written on small static tiles";
  let description = [{
    A tile is a builtin tensor of one or two static dimensions, each a multiple
    of 16, with elements `f32`, `bf16`, `f16`, `i1`, `i32` or `i64`. CUDA
    targets also need powers of two. Elementwise work is `arith` and `math`,
    control flow is `scf.for` and `scf.if`, memory is a strided `memref`, and
    `memref.load` and `memref.dim` give scalars. Floats are computed in `f32`:
    the 16-bit types are only loaded, stored, converted, moved and multiplied
    by `tile.dot`. A target may treat denormals as zero.

    The host side is one `func.func`: a straight line of index arithmetic,
    `memref` views, requirements, workspaces and launches.

    | Attribute | On | Meaning |
    |---|---|---|
    | `tile.name` | host argument or result | Its name in files, messages and the API |
    | `tile.strided` | host argument | Nothing is known of its alignment |
    | `tile.in_place` | host argument | Launches may change it, and the caller sees the change |
    | `tile.alignment` | kernel memref | Its address, and every stride but a last one of 1, are multiples of this many bytes |
    | `tile.own_length` | kernel index or memref | The author's word that this, or whatever a program loads from it, is a length within the program's own document, so it may bound a sum |
    | `tile.edges` | workspace | It will hold the boundaries that `tile.require_boundaries` last named, and then their limit, so that FLOPs can be counted |
    | `tile.idle` | kernel `memref<4xi64>` | It names a run of empty spans, whose programs a GPU leaves out: the first, their count, their row, and the end of the one span after them. The value is the size of the pieces along axis 2, or 0 for spans |
    | `tile.blocks` | index of such a kernel | A GPU starts at most this many blocks along axis 2, which take the other programs in turns |
    | `tile.distinct` | `tile.pool_slot` | The author's word that no slot repeats. Without it, each program reads the whole list to check its own |
    | `tile.roles` | kernel | Groups of warps that run side by side on sm_90a: a list of `{name, warps, registers}`, the widest first |
    | `tile.role` | op in a kernel | The name of the role that runs it. Roles change no value, and other targets ignore them |
    | `tile.again` | op in a kernel | A `distinct` attribute. On a GPU, equal work with another tag or none is not reused, since its result would hold registers. Such a load adds nothing to the least bytes |
    | `tile.aside` | elementwise op in a kernel | On a GPU, its result waits in shared memory for its users, if it follows from a product |
    | `tile.upright` | op without regions | If true, `tile-mirror` leaves its matrices as they are |
    | `tile.rare` | `scf.if` | Its condition seldom holds. FLOPs and bytes are counted without its first region |
    | `tile.fuse` | `tile.reduce add` of an `arith.mulf` | A target may add up the products without rounding them first, in a fixed order |

    Left out on purpose: tensors of pointers (offsets and extents make overlap
    provable), layouts and barriers (the back ends derive them), and implicit
    rounding (every narrowing is an `arith.truncf`).
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::func::FuncDialect",
    "::mlir::math::MathDialect", "::mlir::memref::MemRefDialect",
    "::mlir::scf::SCFDialect"
  ];
  let hasConstantMaterializer = 1;
  let hasRegionArgAttrVerify = 1;
  let hasRegionResultAttrVerify = 1;
}

//===----------------------------------------------------------------------===//
// Types and attributes
//===----------------------------------------------------------------------===//

def Tile_Element : AnyTypeOf<[F32, BF16, F16, I1, I32, I64]>;

class TileOf<list<Type> elements, list<int> ranks = [1, 2]>
    : RankedTensorOf<elements,
                     [HasAnyRankOfPred<ranks>, CPred<"::gdn::tile::hasTileShape($_self)">],
                     !interleave(!foreach(rank, ranks, rank # "D"), " or ") #
                         " tile (static sizes, multiples of 16)">;

def Tile_Tile : TileOf<[F32, BF16, F16, I1, I32, I64]>;
def Tile_Stored : TileOf<[F32, BF16, F16, I32, I64]>;
def Tile_Memory : StridedMemRefOf<[F32, BF16, F16, I32, I64]>;
def Tile_Edges : MemRefRankOf<[I64], [1]>;
def Tile_Integers : MemRefRankOf<[I32, I64], [1]>;

def Tile_ReduceKind : I32EnumAttr<"ReduceKind", "how a reduction combines",
    [I32EnumAttrCase<"Add", 0, "add">, I32EnumAttrCase<"Max", 1, "max">]> {
  let cppNamespace = "::gdn::tile";
}

def Tile_Relation : I32EnumAttr<"Relation", "how two sizes must compare",
    [I32EnumAttrCase<"Equal", 0, "eq">, I32EnumAttrCase<"AtMost", 1, "le">]> {
  let cppNamespace = "::gdn::tile";
}

class Tile_Op<string mnemonic, list<Trait> traits = []>
    : Op<Tile_Dialect, mnemonic, traits>;

//===----------------------------------------------------------------------===//
// Host side
//===----------------------------------------------------------------------===//

def Tile_WorkspaceOp : Tile_Op<"workspace", [HasParent<"::mlir::func::FuncOp">]> {
  let summary = "A dense, uninitialised buffer that the caller supplies";
  let description = [{
    Takes one operand for each dynamic size. A buffer that the function returns,
    as it is or reshaped, is one of the caller's result tensors. All others are
    parts of the caller's workspace. Either kind is aligned to 16 bytes.

        %o = tile.workspace(%rows) : memref<?x128xf32>
  }];
  let arguments = (ins Variadic<Index>:$sizes);
  let results = (outs Res<Tile_Memory, "", [MemAlloc]>:$buffer);
  let assemblyFormat = "`(` $sizes `)` attr-dict `:` type($buffer)";
  let hasVerifier = 1;
}

def Tile_FieldOp : Tile_Op<"field", [Pure, HasParent<"::mlir::func::FuncOp">]> {
  let summary = "Some bytes of every row, seen as an array of another type";
  let description = [{
    Row `p` of the result is a dense array that starts `offset` bytes into row
    `p` of `records`, an argument whose rows start at multiples of 16 bytes. So
    must the array. A call whose rows are too short for it is refused.

        %keys = tile.field %pool at 128
            : memref<?x?xui8, strided<[?, 1]>> -> memref<?x64x32xbf16, strided<[?, 32, 1]>>
  }];
  let arguments = (ins MemRefRankOf<[UI8], [2]>:$records,
                       ConfinedAttr<I64Attr, [IntNonNegative]>:$offset);
  let results = (outs Tile_Memory:$field);
  let assemblyFormat = "$records `at` $offset attr-dict `:` type($records) `->` type($field)";
  let extraClassDeclaration = [{
    /// The offset of the byte after it.
    uint64_t getEnd();
  }];
  let hasVerifier = 1;
}

def Tile_LaunchOp : Tile_Op<"launch", [
    AttrSizedOperandSegments, HasParent<"::mlir::func::FuncOp">,
    DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Runs a kernel once for each point of a grid";
  let description = [{
    The grid has one to three axes of any size; an empty grid runs nothing.
    Programs run in no fixed order, and all of them finish before the next
    launch starts. A kernel's loads see its stores only through the same
    argument, so pass a buffer that it changes in place once.

        tile.launch @scale grid(%blocks) (%x, %o) : memref<?xf32>, memref<?xf32>
  }];
  let arguments = (ins FlatSymbolRefAttr:$kernel, Variadic<Index>:$grid,
                       Variadic<AnyType>:$arguments);
  let assemblyFormat = [{
    $kernel `grid` `(` $grid `)` ` ` `(` $arguments `)` attr-dict (`:` type($arguments)^)?
  }];
  let hasVerifier = 1;
}

def Tile_RequireOp : Tile_Op<"require", [HasParent<"::mlir::func::FuncOp">]> {
  let summary = "Refuses a call whose sizes do not fit together";
  let description = [{
    Checked before anything is launched. The error holds the message and both
    values.

        tile.require eq %rowsOfA, %rowsOfB, "'a' and 'b' need as many rows"
  }];
  let arguments = (ins Tile_Relation:$relation, Index:$lhs, Index:$rhs, StrAttr:$message);
  let assemblyFormat = "$relation $lhs `,` $rhs `,` $message attr-dict";
  let hasCanonicalizeMethod = 1;
}

def Tile_RequireBoundariesOp
    : Tile_Op<"require_boundaries", [HasParent<"::mlir::func::FuncOp">]> {
  let summary = "Refuses a call with bad boundaries, if the host can read them";
  let description = [{
    `boundaries` must start at 0, never decrease and end at `limit` or before.
    Memory that only the device can read is not checked, so kernels must stay in
    bounds whatever it holds.

        tile.require_boundaries %cu_seqlens, %tokens : memref<?xi32>
  }];
  let arguments = (ins Tile_Integers:$boundaries, Index:$limit);
  let assemblyFormat = "$boundaries `,` $limit attr-dict `:` type($boundaries)";
}

def Tile_RequireSpansOp : Tile_Op<"require_spans", [HasParent<"::mlir::func::FuncOp">]> {
  let summary = "Refuses a call with bad spans, if the host can read them";
  let description = [{
    Read row by row, the entries of `spans` must never decrease, and lie from 0
    to `limit`. Memory that only the device can read is not checked, so kernels
    must stay in bounds whatever it holds.

        tile.require_spans %spans, %tokens : memref<?x2xi32>
  }];
  let arguments = (ins MemRefRankOf<[I32, I64], [2]>:$spans, Index:$limit);
  let assemblyFormat = "$spans `,` $limit attr-dict `:` type($spans)";
}

def Tile_RequireSlotsOp : Tile_Op<"require_slots", [HasParent<"::mlir::func::FuncOp">]> {
  let summary = "Refuses a call with bad slots, if the host can read them";
  let description = [{
    Each entry of `slots` must be -1, or a number from 0 to `limit - 1` that no
    other entry holds. Memory that only the device can read is not checked, so
    kernels must stay in bounds whatever it holds.

        tile.require_slots %slots, %rows : memref<?xi32>
  }];
  let arguments = (ins Tile_Integers:$slots, Index:$limit);
  let assemblyFormat = "$slots `,` $limit attr-dict `:` type($slots)";
}

def Tile_RequireNonnegativeOp
    : Tile_Op<"require_nonnegative", [HasParent<"::mlir::func::FuncOp">]> {
  let summary = "Refuses a call with a negative entry, if the host can read it";
  let description = [{
    Memory that only the device can read is not checked, so kernels must stay in
    bounds whatever it holds.

        tile.require_nonnegative %positions : memref<?xi32>
  }];
  let arguments = (ins Tile_Integers:$values);
  let assemblyFormat = "$values attr-dict `:` type($values)";
}

def Tile_RequirePositionsOp
    : Tile_Op<"require_positions", [HasParent<"::mlir::func::FuncOp">]> {
  let summary = "Refuses a call that its slots cannot serve, if the host can read them";
  let description = [{
    Unless `slots[n]` is -1 or `positions[n]` is 0, row `slots[n]` of the
    argument `records` must begin with three `i32`: `stamp`, and the least and
    the most that `positions[n]` may be. Memory that only the device can read is
    not checked, so kernels must stay in bounds whatever it holds.

        tile.require_positions %positions, %slots, %pool stamp 7
            : memref<?xi32>, memref<?xi32>, memref<?x?xui8>
  }];
  let arguments = (ins Tile_Integers:$positions, Tile_Integers:$slots,
                       MemRefRankOf<[UI8], [2]>:$records, I32Attr:$stamp);
  let assemblyFormat = [{
    $positions `,` $slots `,` $records `stamp` $stamp attr-dict `:` type(operands)
  }];
}

//===----------------------------------------------------------------------===//
// Kernels
//===----------------------------------------------------------------------===//

def Tile_KernelOp : Tile_Op<"kernel", [
    FunctionOpInterface, IsolatedFromAbove, NoTerminator, SingleBlock,
    HasParent<"::mlir::ModuleOp">]> {
  let summary = "The program that each point of a grid runs";
  let description = [{
    Arguments are strided memrefs, `index` and `f32`. A kernel must pass
    `tile-verify-determinism` unless it is marked `nondet`. On a GPU it runs on
    `warps` warps, and loads in loops are fetched `stages - 1` iterations ahead.
    `mirror` asks for `tile-mirror` to transpose all its tiles.

        tile.kernel @copy(%x: memref<?xf32>, %o: memref<?xf32>) attributes {warps = 4 : i32} {
          ...
        }

    Both back ends take the arguments as 8-byte slots, in order. A memref is the
    address of its first element, then its dynamic sizes, then its dynamic
    strides in elements. An `f32` is in the low half of its slot. The grid's
    three extents follow. Programs are numbered with axis 0 varying fastest.
  }];
  let arguments = (ins
    SymbolNameAttr:$sym_name, TypeAttrOf<FunctionType>:$function_type,
    OptionalAttr<DictArrayAttr>:$arg_attrs, OptionalAttr<DictArrayAttr>:$res_attrs,
    DefaultValuedOptionalAttr<ConfinedAttr<I32Attr, [IntPowerOf2, IntMaxValue<16>]>, "4">:$warps,
    DefaultValuedOptionalAttr<ConfinedAttr<I32Attr, [IntMinValue<1>, IntMaxValue<8>]>, "2">:$stages,
    UnitAttr:$nondet, UnitAttr:$mirror);
  let regions = (region SizedRegion<1>:$bodyRegion);
  let builders = [OpBuilder<(ins "::llvm::StringRef":$name, "::mlir::TypeRange":$arguments)>];
  let skipDefaultBuilders = 1;
  let extraClassDeclaration = [{
    ::mlir::Region *getCallableRegion() { return &getBodyRegion(); }
    ::llvm::ArrayRef<::mlir::Type> getArgumentTypes() { return getFunctionType().getInputs(); }
    ::llvm::ArrayRef<::mlir::Type> getResultTypes() { return {}; }
  }];
  let hasCustomAssemblyFormat = 1;
  let hasVerifier = 1;
}

def Tile_ProgramIdOp : Tile_Op<"program_id", [Pure]> {
  let summary = "This program's position along one axis of the grid";
  let description = [{
        %block = tile.program_id 0
  }];
  let arguments = (ins ConfinedAttr<I32Attr, [IntNonNegative, IntMaxValue<2>]>:$axis);
  let results = (outs Index:$result);
  let assemblyFormat = "$axis attr-dict";
}

def Tile_SpanOp : Tile_Op<"span"> {
  let summary = "The rows between two neighbouring edges";
  let description = [{
    `start = edges[index]` and `length = edges[index + 1] - start`. The edges
    must start at 0 and never decrease. On that premise different spans are
    disjoint, which the determinism verifier relies on.

        %start, %length = tile.span %edges[%n] : memref<?xi64>
  }];
  let arguments = (ins Arg<Tile_Edges, "", [MemRead]>:$edges, Index:$index);
  let results = (outs Index:$start, Index:$length);
  let assemblyFormat = "$edges `[` $index `]` attr-dict `:` type($edges)";
}

def Tile_FindPieceOp : Tile_Op<"find_piece"> {
  let summary = "Shares out the pieces of all spans over a grid axis";
  let description = [{
    Cut every span, from its start, into pieces of `size` rows. Piece `p` of
    span `s` has the slot `edges[s] / size + s + p`, so `rows / size + spans`
    slots are enough and the host need not read the edges. Returns the span and
    piece of `slot`. Different slots give different pairs; a slot that has no
    work gives a piece beyond its span's end.

        %span, %piece = tile.find_piece %edges[%slot] size 64 : memref<?xi64>
  }];
  let arguments = (ins Arg<Tile_Edges, "", [MemRead]>:$edges, Index:$slot,
                       ConfinedAttr<I64Attr, [IntPositive]>:$size);
  let results = (outs Index:$span, Index:$piece);
  let assemblyFormat = "$edges `[` $slot `]` `size` $size attr-dict `:` type($edges)";
}

def Tile_PoolSlotOp : Tile_Op<"pool_slot"> {
  let summary = "The row of a pool that belongs to one sequence";
  let description = [{
    Gives `slots[index]`, or -2 if that is not negative and another entry holds
    the same number. So different sequences own different rows, which the
    determinism verifier relies on. The kernel must keep a negative slot away
    from the pool.

        %slot = tile.pool_slot %slots[%n] : memref<?xi32>
  }];
  let arguments = (ins Arg<Tile_Integers, "", [MemRead]>:$slots, Index:$index);
  let results = (outs Index:$slot);
  let assemblyFormat = "$slots `[` $index `]` attr-dict `:` type($slots)";
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

def Tile_AccessOpInterface : OpInterface<"AccessOpInterface"> {
  let cppNamespace = "::gdn::tile";
  let description = "An op that moves a tile between a memref and a program.";
  let methods = [
    InterfaceMethod<"", "::mlir::TypedValue<::mlir::MemRefType>", "getMemory">,
    InterfaceMethod<"", "::mlir::OperandRange", "getOffsets">,
    InterfaceMethod<"", "::llvm::ArrayRef<int64_t>", "getAlong">,
    InterfaceMethod<"", "::mlir::OperandRange", "getValid">,
    InterfaceMethod<"", "::mlir::RankedTensorType", "getTileType">
  ];
  let verify = "return ::gdn::tile::verifyAccess($_op);";
}

defvar Tile_Window = (ins Variadic<Index>:$offsets, DenseI64ArrayAttr:$along, Variadic<Index>:$valid);
defvar Tile_WindowFormat = "$memory `[` $offsets `]` `along` $along (`valid` ` ` `[` $valid^ `]`)?";

class Tile_AccessOp<string mnemonic>
    : Tile_Op<mnemonic, [AttrSizedOperandSegments, Tile_AccessOpInterface]> {
  let extraClassDeclaration = [{
    ::mlir::RankedTensorType getTileType() { return getTile().getType(); }
  }];
}

def Tile_LoadOp : Tile_AccessOp<"load"> {
  let summary = "Reads a tile from memory";
  let description = [{
    The tile's first element is at `offsets`, and its axes run along the
    dimensions `along`, which increase. Only the first `valid[axis]` positions
    of each axis are read; the rest of the tile is zero. An extent may be
    negative or larger than the tile, and without `valid` all is read. The
    offsets need not be in bounds when nothing is valid. Otherwise an access out
    of bounds is the author's fault, and its effect is undefined.

        %t = tile.load %x[%b, %row, %c0] along [1, 2] valid [%rows, %c128]
            : memref<?x?x128xbf16> -> tensor<64x128xbf16>
  }];
  let arguments = !con((ins Arg<Tile_Memory, "", [MemRead]>:$memory), Tile_Window);
  let results = (outs Tile_Stored:$tile);
  let assemblyFormat = Tile_WindowFormat # " attr-dict `:` type($memory) `->` type($tile)";
}

class Tile_WriteOp<string mnemonic, Type tile, list<MemoryEffect> effects>
    : Tile_AccessOp<mnemonic> {
  let arguments = !con((ins tile:$tile, Arg<Tile_Memory, "", effects>:$memory), Tile_Window);
  let assemblyFormat = !strconcat("$tile `,` ", Tile_WindowFormat,
                                  " attr-dict `:` type($tile) `->` type($memory)");
}

def Tile_StoreOp : Tile_WriteOp<"store", Tile_Stored, [MemWrite]> {
  let summary = "Writes the valid part of a tile to memory";
  let description = [{
    The window is that of `tile.load`. A program's later loads see its stores.
    It should not store twice to one place of a memref that it never loads: a
    GPU may apply such stores in either order.

        tile.store %t, %o[%row, %c0] along [0, 1] valid [%rows, %c128]
            : tensor<64x128xf32> -> memref<?x128xf32>
  }];
}

def Tile_AtomicAddOp : Tile_WriteOp<"atomic_add", TileOf<[F32]>, [MemRead, MemWrite]> {
  let summary = "Adds the valid part of a tile to memory, in no fixed order";
  let description = [{
    The window is that of `tile.load`. Only a `nondet` kernel may hold this op.

        tile.atomic_add %t, %sum[%c0] along [0] : tensor<128xf32> -> memref<128xf32>
  }];
}

//===----------------------------------------------------------------------===//
// Arithmetic
//===----------------------------------------------------------------------===//

def Tile_DotOp : Tile_Op<"dot", [
    Pure, AllTypesMatch<["accumulator", "result"]>, AllElementTypesMatch<["lhs", "rhs"]>]> {
  let summary = "Matrix product, accumulated in f32";
  let description = [{
        result[m, n] = accumulator[m, n] + sum over k of lhs[m, k] * rhs[k, n]

    The order of the sum is fixed for a target. `f32` operands keep `f32`
    accuracy: tensor cores take three TF32 passes over them, in which an
    infinite operand gives NaN.

        %c = tile.dot %a, %b, %acc : tensor<64x32xbf16>, tensor<32x128xbf16> -> tensor<64x128xf32>
  }];
  let arguments = (ins TileOf<[F32, BF16, F16], [2]>:$lhs, TileOf<[F32, BF16, F16], [2]>:$rhs,
                       TileOf<[F32], [2]>:$accumulator);
  let results = (outs TileOf<[F32], [2]>:$result);
  let assemblyFormat = [{
    $lhs `,` $rhs `,` $accumulator attr-dict `:` type($lhs) `,` type($rhs) `->` type($result)
  }];
  let hasVerifier = 1;
}

defvar Tile_Matrix = TileOf<[F32], [2]>;
defvar Tile_Decayed = (ins Variadic<Tile_Matrix>:$lhs, Tile_Matrix:$rhs, Tile_Matrix:$gates);
defvar Tile_DecayedFormat = "` ` `[` $lhs `]` `,` $rhs `,` $gates ";

def Tile_DecayedDotOp : Tile_Op<"decayed_dot", [Pure]> {
  let summary = "Products of rows with earlier rows, whose columns decay in between";
  let description = [{
    All operands have one shape. For each `x` in `lhs` there is a square result,
    which is zero above the diagonal:

        result[i, j] = sum over d of x[i, d] * rhs[j, d] * exp(gates[j + 1, d] + ... + gates[i, d])

    Gates may be anything from `-inf` to 0, since no factor ever exceeds 1. The
    order of the sum is fixed for a target. A row's bits do not depend on later
    rows, but on a GPU a NaN in `gates` may reach all of them. With `rounded`, a
    GPU may round the gates and the decayed operands to 11 bits.

        %qk, %kk = tile.decayed_dot [%q, %k], %k, %g
            : (tensor<16x64xf32>, tensor<16x64xf32>, tensor<16x64xf32>, tensor<16x64xf32>)
            -> (tensor<16x16xf32>, tensor<16x16xf32>)
  }];
  let arguments = !con(Tile_Decayed, (ins UnitAttr:$rounded));
  let results = (outs Variadic<Tile_Matrix>:$products);
  let assemblyFormat = Tile_DecayedFormat # "attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Tile_DecayedDotBackwardOp : Tile_Op<"decayed_dot_backward", [Pure, SameVariadicOperandSize]> {
  let summary = "The gradients of `tile.decayed_dot`";
  let description = [{
    Takes that op's operands and the gradients of its results, whose parts above
    the diagonal are ignored. Gives the gradients of each `lhs`, of `rhs` and of
    `gates`. A gate's gradient adds only terms that have its `exp` as a factor,
    so nothing must cancel under strong decay. With `rounded`, a GPU may round
    the gates to 11 bits, and the operands of its products to `bf16`.

        %dq, %dk, %dg = tile.decayed_dot_backward [%q], %k, %g, [%dqk]
            : (tensor<16x64xf32>, tensor<16x64xf32>, tensor<16x64xf32>, tensor<16x16xf32>)
            -> (tensor<16x64xf32>, tensor<16x64xf32>, tensor<16x64xf32>)
  }];
  let arguments = !con(Tile_Decayed, (ins Variadic<Tile_Matrix>:$d_products, UnitAttr:$rounded));
  let results = (outs Variadic<Tile_Matrix>:$d_lhs, Tile_Matrix:$d_rhs, Tile_Matrix:$d_gates);
  let assemblyFormat = Tile_DecayedFormat # [{
    `,` `[` $d_products `]` attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def Tile_ReduceOp : Tile_Op<"reduce", [Pure, InferTypeOpAdaptor]> {
  let summary = "Sum or maximum along one axis";
  let description = [{
    A matrix gives a vector and a vector gives a scalar. The order is fixed for
    a target. `max` returns NaN if it meets one.

        %sums = tile.reduce add %x axis 1 : tensor<64x128xf32>
  }];
  let arguments = (ins Tile_ReduceKind:$kind, TileOf<[F32]>:$input, I32Attr:$axis);
  let results = (outs AnyType:$result);
  let assemblyFormat = "$kind $input `axis` $axis attr-dict `:` type($input)";
}

def Tile_CumsumOp : Tile_Op<"cumsum", [Pure, AllTypesMatch<["input", "result"]>]> {
  let summary = "Inclusive running sum of a vector";
  let description = [{
    `result[i]` is the sum of `input[0]` to `input[i]`, in an order that is
    fixed for a target, and does not depend on later elements.

        %c = tile.cumsum %g : tensor<64xf32>
  }];
  let arguments = (ins TileOf<[F32], [1]>:$input);
  let results = (outs TileOf<[F32], [1]>:$result);
  let assemblyFormat = "$input attr-dict `:` type($input)";
}

def Tile_TriInverseOp : Tile_Op<"tri_inverse", [Pure, AllTypesMatch<["input", "result"]>]> {
  let summary = "Inverse of a unit lower triangular matrix";
  let description = [{
    Inverts `I + L`, where `L` is the part of `input` strictly below the
    diagonal. The rest of `input` is ignored, even if it is NaN. The method is
    substitution, never a power series. With `tf32`, a target may merge the
    inverted diagonal blocks with single TF32 products.

        %t = tile.tri_inverse %l {tf32} : tensor<64x64xf32>
  }];
  let arguments = (ins TileOf<[F32], [2]>:$input, UnitAttr:$tf32);
  let results = (outs TileOf<[F32], [2]>:$result);
  let assemblyFormat = "$input attr-dict `:` type($input)";
  let hasVerifier = 1;
}

def Tile_SplatOp : Tile_Op<"splat", [
    Pure, TypesMatchWith<"the scalar has the tile's element type", "result", "input",
                         "::mlir::getElementTypeOrSelf($_self)">]> {
  let summary = "A tile filled with one scalar";
  let description = [{
        %t = tile.splat %scale : tensor<64xf32>
  }];
  let arguments = (ins Tile_Element:$input);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$input attr-dict `:` type($result)";
  let hasFolder = 1;
}

def Tile_BroadcastOp : Tile_Op<"broadcast", [Pure, AllElementTypesMatch<["input", "result"]>]> {
  let summary = "Repeats a vector along a new axis";
  let description = [{
    `axis 0` gives `result[i, j] = input[j]`, and `axis 1` gives
    `result[i, j] = input[i]`: the axis that `tile.reduce` would remove.

        %m = tile.broadcast %v axis 1 : tensor<64xf32> -> tensor<64x128xf32>
  }];
  let arguments = (ins TileOf<[F32, BF16, F16, I1, I32, I64], [1]>:$input,
                       ConfinedAttr<I32Attr, [IntNonNegative, IntMaxValue<1>]>:$axis);
  let results = (outs TileOf<[F32, BF16, F16, I1, I32, I64], [2]>:$result);
  let assemblyFormat = "$input `axis` $axis attr-dict `:` type($input) `->` type($result)";
  let hasVerifier = 1;
}

def Tile_TransposeOp : Tile_Op<"transpose", [Pure, InferTypeOpAdaptor]> {
  let summary = "Swaps the axes of a matrix";
  let description = [{
        %kt = tile.transpose %k : tensor<64x128xbf16>
  }];
  let arguments = (ins TileOf<[F32, BF16, F16, I1, I32, I64], [2]>:$input);
  let results = (outs TileOf<[F32, BF16, F16, I1, I32, I64], [2]>:$result);
  let assemblyFormat = "$input attr-dict `:` type($input)";
  let hasFolder = 1;
}

def Tile_SliceOp : Tile_Op<"slice", [
    Pure, AllElementTypesMatch<["input", "result"]>, AllRanksMatch<["input", "result"]>]> {
  let summary = "Some rows of a matrix, or entries of a vector, from any offset";
  let description = [{
    `result[i] = input[first + i]` for `i` below `valid`, if `input` has that
    row. The rest is zero. `first` may be negative, and the result may have more
    or fewer rows than `input`. A target need not compute the rows of `input`
    that nothing takes.

        %own = tile.slice %x[%first] valid %count : tensor<64x128xf32> -> tensor<16x128xf32>
  }];
  let arguments = (ins Tile_Stored:$input, Index:$first, Index:$valid);
  let results = (outs Tile_Stored:$result);
  let assemblyFormat = [{
    $input `[` $first `]` `valid` $valid attr-dict `:` type($input) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Tile_IotaOp : Tile_Op<"iota", [Pure]> {
  let summary = "The vector 0, 1, 2, ...";
  let description = [{
        %i = tile.iota : tensor<64xi32>
  }];
  let results = (outs TileOf<[I32], [1]>:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

#endif // GDN_DIALECT_TILE_IR_TILEOPS_TD
