// The tilegpu dialect: where a GPU keeps tiles, and how its threads cooperate.

#ifndef GDN_DIALECT_TILEGPU_IR_TILEGPUOPS_TD
#define GDN_DIALECT_TILEGPU_IR_TILEGPUOPS_TD

include "gdn/Dialect/Tile/IR/TileOps.td"
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/TensorEncoding.td"

def TileGpu_Dialect : Dialect {
  let name = "tilegpu";
  let cppNamespace = "::gdn::tilegpu";
  let summary = "Layouts, shared memory, tensor cores and barriers";
  let description = [{
    Mixes with `tile` inside a `tile.kernel`. Every tile in registers has a
    layout as its encoding, and tiles change layout only through shared memory.
    Scalars are the same in all threads, so control flow is uniform.

    Passes derive all of this, and nobody needs to write it. Left out on
    purpose: shuffles between layouts, and reductions across warps. Choosing
    layouts from a closed set avoids both.
  }];
  let dependentDialects = ["::gdn::tile::TileDialect"];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
}

def TileGpu_LayoutAttr : AttrDef<TileGpu_Dialect, "Layout", [
    DeclareAttrInterfaceMethods<VerifiableTensorEncoding>]> {
  let mnemonic = "layout";
  let summary = "Which thread holds which element of a tile, and where";
  let description = [{
    Each bit of a register's, a lane's and a warp's number has a basis. The
    row-major index of the element held there is the XOR of the bases of the
    bits that are set. A basis is a power of two, or 0 where threads hold
    copies. This is a 16x16 accumulator:

        #tilegpu.layout<registers = [1, 128, 8], lanes = [2, 4, 16, 32, 64], warps = []>
  }];
  let parameters = (ins ArrayRefParameter<"int64_t">:$registers,
                        ArrayRefParameter<"int64_t">:$lanes,
                        ArrayRefParameter<"int64_t">:$warps);
  let extraClassDeclaration = [{
    /// Whether it places each element of a tile of this shape, and no other.
    bool covers(::llvm::ArrayRef<int64_t> shape) const;
  }];
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
}

def TileGpu_SharedType : TypeDef<TileGpu_Dialect, "Shared"> {
  let mnemonic = "shared";
  let summary = "A tile in shared memory, or a ring of them";
  let description = [{
    A matrix is cut into panels of 128 bytes of every row, which lie one after
    the other. The 16-byte pieces of each row are permuted by the row's number,
    so that eight neighbouring rows meet in no bank. TMA and wgmma know the
    permutation of 16-bit elements.

        !tilegpu.shared<tensor<64x128xbf16>, slots = 2>
  }];
  let parameters = (ins "::mlir::RankedTensorType":$tile,
                        DefaultValuedParameter<"int64_t", "1">:$slots);
  let assemblyFormat = "`<` $tile (`,` `slots` `=` $slots^)? `>`";
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    int64_t getElementBytes() const;
    int64_t getSlotBytes() const;
    /// The bytes of one row of a panel.
    int64_t getPanelWidth() const;
    int64_t getBytes() const { return getSlots() * getSlotBytes(); }
    /// Where in its slot the element of this row-major index lies. The offset
    /// of an XOR of indices is the XOR of their offsets.
    int64_t getByteOffset(int64_t index) const;
  }];
}

class TileGpu_Op<string mnemonic, list<Trait> traits = []>
    : Op<TileGpu_Dialect, mnemonic, traits>;

class TileGpu_Buffer<list<MemoryEffect> effects> : Arg<TileGpu_SharedType, "", effects>;

def TileGpu_HoldsTile : PredOpTrait<"the buffer holds one tile of this shape and type",
    CPred<"::gdn::tilegpu::holds($buffer.getType(), $tile.getType())">>;

//===----------------------------------------------------------------------===//
// Shared memory
//===----------------------------------------------------------------------===//

def TileGpu_AllocOp : TileGpu_Op<"alloc"> {
  let summary = "A buffer in shared memory, live from its first use to its last";
  let description = [{
    `tilegpu-plan-shared-memory` gives it an `offset` in bytes.
  }];
  let arguments = (ins OptionalAttr<I64Attr>:$offset);
  let results = (outs Res<TileGpu_SharedType, "", [MemAlloc]>:$buffer);
  let assemblyFormat = "(`at` $offset^)? attr-dict `:` qualified(type($buffer))";
}

def TileGpu_SlotOp : TileGpu_Op<"slot", [Pure]> {
  let summary = "One tile of a ring";
  let description = [{
    The pipeliner, or a channel, sees to it that a slot is read only while
    nothing writes it.
  }];
  let arguments = (ins TileGpu_SharedType:$ring, Index:$index);
  let results = (outs TileGpu_SharedType:$buffer);
  let assemblyFormat = [{
    $ring `[` $index `]` attr-dict `:` qualified(type($ring)) `->` qualified(type($buffer))
  }];
  let hasVerifier = 1;
}

def TileGpu_WriteOp : TileGpu_Op<"write", [TileGpu_HoldsTile]> {
  let summary = "Copies a tile from registers to shared memory";
  let description = [{
    Other threads see it after a `tilegpu.barrier`, or through a channel.
  }];
  let arguments = (ins Tile_Tile:$tile, TileGpu_Buffer<[MemWrite]>:$buffer);
  let assemblyFormat = "$tile `,` $buffer attr-dict `:` type($tile) `->` qualified(type($buffer))";
}

def TileGpu_ReadOp : TileGpu_Op<"read", [TileGpu_HoldsTile]> {
  let summary = "Copies a tile from shared memory to registers, in any layout";
  let description = [{
    A write and then a read is the only way in which a tile changes layout.
  }];
  let arguments = (ins TileGpu_Buffer<[MemRead]>:$buffer);
  let results = (outs Tile_Tile:$tile);
  let assemblyFormat = "$buffer attr-dict `:` qualified(type($buffer)) `->` type($tile)";
}

def TileGpu_ReadSliceOp : TileGpu_Op<"read_slice"> {
  let summary = "A `tile.slice` of a tile in shared memory, in any layout";
  let description = [{
    Each thread reads its own elements, from the rows that `first` leads to.
  }];
  let arguments = (ins TileGpu_Buffer<[MemRead]>:$buffer, Index:$first, Index:$valid);
  let results = (outs Tile_Stored:$tile);
  let assemblyFormat = [{
    $buffer `[` $first `]` `valid` $valid attr-dict `:` qualified(type($buffer)) `->` type($tile)
  }];
}

def TileGpu_CopyAsyncOp : TileGpu_Op<"copy_async", [
    AttrSizedOperandSegments,
    PredOpTrait<"the layout covers the buffer's tile",
                CPred<"getLayout().covers(getBuffer().getType().getTile().getShape())">>,
    Tile_AccessOpInterface]> {
  let summary = "Starts a `tile.load` into shared memory";
  let description = [{
    `layout` shares the work among the threads. Each of its runs is one copy of
    4, 8 or 16 bytes, so it must be aligned, and all valid or all not. The tile
    is there once a `tilegpu.wait` has covered the copy's group and a barrier
    has followed.
  }];
  let arguments = !con((ins Arg<Tile_Memory, "", [MemRead]>:$memory), Tile_Window,
                       (ins TileGpu_Buffer<[MemWrite]>:$buffer, TileGpu_LayoutAttr:$layout));
  let assemblyFormat = !strconcat(Tile_WindowFormat, [{
    `into` $buffer attr-dict `:` type($memory) `->` qualified(type($buffer))
  }]);
  let extraClassDeclaration = [{
    ::mlir::RankedTensorType getTileType() {
      return getBuffer().getType().getTile().cloneWithEncoding(getLayout());
    }
  }];
}

//===----------------------------------------------------------------------===//
// Synchronisation
//===----------------------------------------------------------------------===//

def TileGpu_CommitOp : TileGpu_Op<"commit"> {
  let summary = "Closes a group of copies, which may be empty";
  let description = [{
    The group holds this thread's copies since its last commit.
  }];
  let assemblyFormat = "attr-dict";
}

def TileGpu_WaitOp : TileGpu_Op<"wait"> {
  let summary = "Waits for this thread's copies, but for the last `pending` groups";
  let description = [{
    Those of other threads also need a `tilegpu.barrier` after it.
  }];
  let arguments = (ins I32Attr:$pending);
  let assemblyFormat = "`pending` $pending attr-dict";
}

def TileGpu_BarrierOp : TileGpu_Op<"barrier"> {
  let summary = "Orders the memory accesses of all the threads of the role, or else of the block";
  let description = [{
    Each thread waits until all have arrived. It does not wait for copies.
  }];
  let assemblyFormat = "attr-dict";
}

//===----------------------------------------------------------------------===//
// Tensor cores
//===----------------------------------------------------------------------===//

def TileGpu_MmaOp : TileGpu_Op<"mma", [AllTypesMatch<["accumulator", "result"]>]> {
  let summary = "A `tile.dot` whose right operand is in shared memory";
  let description = [{
    The left operand has the accumulator's kind of layout, so that one product
    feeds the next without leaving registers. With `transposed` the buffer holds
    the transpose of the right operand.
  }];
  let arguments = (ins TileOf<[F32, BF16, F16], [2]>:$lhs, TileGpu_Buffer<[MemRead]>:$rhs,
                       TileOf<[F32], [2]>:$accumulator, UnitAttr:$transposed);
  let results = (outs TileOf<[F32], [2]>:$result);
  let assemblyFormat = [{
    $lhs `,` $rhs `,` $accumulator attr-dict
    `:` type($lhs) `,` qualified(type($rhs)) `->` type($result)
  }];
  let hasVerifier = 1;
}

def TileGpu_InvertDiagonalOp : TileGpu_Op<"invert_diagonal"> {
  let summary = "The first half of a `tile.tri_inverse`";
  let description = [{
    Replaces each 8x8 block on the diagonal by its inverse, by substitution.
  }];
  let arguments = (ins TileGpu_Buffer<[MemRead, MemWrite]>:$buffer);
  let assemblyFormat = "$buffer attr-dict `:` qualified(type($buffer))";
  let hasVerifier = 1;
}

def TileGpu_MergeInverseOp : TileGpu_Op<"merge_inverse", [TileGpu_HoldsTile]> {
  let summary = "The second half of a `tile.tri_inverse`";
  let description = [{
    Each warp solves for its own rows of blocks, on tensor cores.
  }];
  let arguments = (ins TileGpu_Buffer<[MemRead]>:$buffer, UnitAttr:$tf32);
  let results = (outs TileOf<[F32], [2]>:$tile);
  let assemblyFormat = "$buffer attr-dict `:` qualified(type($buffer)) `->` type($tile)";
  let hasVerifier = 1;
}

def TileGpu_AsyncProduct : OpInterface<"AsyncProduct"> {
  let cppNamespace = "::gdn::tilegpu";
  let description = "A product that reads shared memory as TMA does, and runs until it is waited for.";
  let methods = [
    InterfaceMethod<"", "::mlir::Value", "getLhs">,
    InterfaceMethod<"", "::mlir::OpOperand &", "getLhsMutable">,
    InterfaceMethod<"", "::mlir::Value", "getAccumulator">,
    InterfaceMethod<"", "::mlir::TypedValue<::mlir::RankedTensorType>", "getResult">
  ];
}

include "gdn/Dialect/TileGpu/IR/HopperOps.td"

#endif // GDN_DIALECT_TILEGPU_IR_TILEGPUOPS_TD
