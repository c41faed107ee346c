// The part of the tilegpu dialect that only sm_90a runs. TileGpuOps.td includes
// it.

//===----------------------------------------------------------------------===//
// Roles and channels
//===----------------------------------------------------------------------===//

def TileGpu_ChannelType : TypeDef<TileGpu_Dialect, "Channel"> {
  let mnemonic = "channel";
  let summary = "The turns that roles take at the slots of some rings";
  let description = [{
    The sender acquires a slot, fills it and publishes it. Each receiver
    receives the slot, reads it and releases it.
  }];
}

def TileGpu_RoleOp : TileGpu_Op<"role", [
    NoTerminator, NoRegionArguments, SingleBlock, HasParent<"::gdn::tile::KernelOp">]> {
  let summary = "The program of some of a block's warps";
  let description = [{
    A kernel's roles come last in it, take its warps in order, and run side by
    side. Inside one, layouts and barriers concern its own warps alone.

        tilegpu.role "load" warps 1 registers 40 { ... }
  }];
  let arguments = (ins StrAttr:$name, ConfinedAttr<I32Attr, [IntPowerOf2, IntMaxValue<32>]>:$warps,
                       OptionalAttr<I32Attr>:$registers);
  let regions = (region SizedRegion<1>:$bodyRegion);
  let assemblyFormat = [{
    $name `warps` $warps (`registers` $registers^)? attr-dict-with-keyword $bodyRegion
  }];
}

def TileGpu_ChannelOp : TileGpu_Op<"channel", [HasParent<"::gdn::tile::KernelOp">]> {
  let summary = "Two mbarriers for each slot: one for full, and one for empty";
  let description = [{
    One role of `senders` warps fills the slots in turn, and roles of
    `receivers` warps in all read each of them. Every role counts its own turns,
    which gives the slot and the phase. A fence and a barrier must follow.
  }];
  let arguments = (ins ConfinedAttr<I32Attr, [IntPositive]>:$slots, I32Attr:$senders,
                       I32Attr:$receivers, OptionalAttr<I64Attr>:$offset);
  let results = (outs TileGpu_ChannelType:$channel);
  let assemblyFormat = [{
    `slots` $slots `senders` $senders `receivers` $receivers (`at` $offset^)? attr-dict
  }];
}

class TileGpu_TurnOp<string mnemonic, string text, string details>
    : TileGpu_Op<mnemonic, [HasParent<"RoleOp, ::mlir::scf::ForOp, ::mlir::scf::IfOp">]> {
  let summary = text;
  let description = details;
  let arguments = (ins TileGpu_ChannelType:$channel);
  let assemblyFormat = "$channel attr-dict";
}

let results = (outs Index:$slot) in {
  def TileGpu_AcquireOp : TileGpu_TurnOp<"acquire", "Waits until the next slot is empty",
      "Begins the sender's turn, and gives the slot to fill.">;
  def TileGpu_ReceiveOp : TileGpu_TurnOp<"receive", "Waits until the next slot is full",
      "Begins a receiver's turn, and gives the slot to read.">;
}
def TileGpu_PublishOp : TileGpu_TurnOp<"publish", "Ends the turn that an acquire began",
    "The slot is full once every warp of the sender has published it.">;
def TileGpu_ReleaseOp : TileGpu_TurnOp<"release", "Ends the turn that a receive began",
    "The slot is empty once every warp of the receivers has released it.">;

def TileGpu_ReadScalarOp : TileGpu_Op<"read_scalar"> {
  let summary = "The first element of a buffer, in every thread";
  let description = [{
    An `f32` that one role computes reaches the others this way.
  }];
  let arguments = (ins TileGpu_Buffer<[MemRead]>:$buffer);
  let results = (outs F32:$scalar);
  let assemblyFormat = "$buffer attr-dict `:` qualified(type($buffer))";
}

def TileGpu_FenceOp : TileGpu_Op<"fence"> {
  let summary = "Lets wgmma and TMA see what this thread wrote to shared memory";
  let description = [{
    This is `fence.proxy.async`. It does not order one thread against another.
  }];
  let assemblyFormat = "attr-dict";
}

//===----------------------------------------------------------------------===//
// TMA
//===----------------------------------------------------------------------===//

class TileGpu_BulkOp<string mnemonic>
    : TileGpu_Op<mnemonic, [AttrSizedOperandSegments, Tile_AccessOpInterface]> {
  let extraClassDeclaration = [{
    ::mlir::RankedTensorType getTileType() { return getBuffer().getType().getTile(); }
  }];
}

def TileGpu_BulkLoadOp : TileGpu_BulkOp<"bulk_load"> {
  let summary = "Starts a `tile.load` of a matrix into the slot of a channel";
  let description = [{
    TMA moves a 16-bit tile that is wholly valid, if it can address it. It
    knows only the edges of a tensor, and would bring in a neighbour's rows, so
    the role's threads copy any other tile with `cp.async`.
  }];
  let arguments = !con((ins Arg<Tile_Memory, "", [MemRead]>:$memory), Tile_Window,
                       (ins TileGpu_Buffer<[MemWrite]>:$buffer, TileGpu_ChannelType:$channel));
  let assemblyFormat = !strconcat(Tile_WindowFormat, [{
    `into` $buffer `on` $channel attr-dict `:` type($memory) `->` qualified(type($buffer))
  }]);
}

def TileGpu_BulkStoreOp : TileGpu_BulkOp<"bulk_store"> {
  let summary = "A `tile.store` of a matrix in shared memory";
  let description = [{
    Uses TMA where `tilegpu.bulk_load` would, and ends when the buffer is read.
  }];
  let arguments = !con((ins TileGpu_Buffer<[MemRead]>:$buffer,
                            Arg<Tile_Memory, "", [MemWrite]>:$memory), Tile_Window);
  let assemblyFormat = !strconcat("$buffer `,` ", Tile_WindowFormat,
                                  " attr-dict `:` qualified(type($buffer)) `->` type($memory)");
}

//===----------------------------------------------------------------------===//
// wgmma
//===----------------------------------------------------------------------===//

def TileGpu_WgmmaOp : TileGpu_Op<"wgmma", [TileGpu_AsyncProduct]> {
  let summary = "Starts a `tile.dot` on groups of four warps";
  let description = [{
    The left operand is in registers, as for `tilegpu.mma`, or in shared memory.
    A buffer that is marked holds its operand's transpose. An absent accumulator
    is zero. The result may be used only after a `tilegpu.wgmma_wait`.
  }];
  let arguments = (ins Arg<AnyTypeOf<[TileOf<[BF16, F16], [2]>, TileGpu_SharedType]>, "", [MemRead]>:$lhs,
                       TileGpu_Buffer<[MemRead]>:$rhs, Optional<TileOf<[F32], [2]>>:$accumulator,
                       UnitAttr:$transposed_lhs, UnitAttr:$transposed_rhs);
  let results = (outs TileOf<[F32], [2]>:$result);
  let assemblyFormat = [{
    $lhs `,` $rhs (`,` $accumulator^)? attr-dict `:` functional-type(operands, results)
  }];
  let extraClassDeclaration = [{
    /// The number of terms in each sum.
    int64_t getDepth();
  }];
  let hasVerifier = 1;
}

def TileGpu_RenewOp : TileGpu_Op<"renew", [AllTypesMatch<["input", "result"]>]> {
  let summary = "A left operand in new registers, which are filled here";
  let description = [{
    ptxas keeps an operand in one place, clear of the results of all the
    products that read it. It also moves a narrowing down to its product, and so
    keeps twice the registers until then. It can do neither through this copy.
  }];
  let arguments = (ins TileOf<[BF16, F16], [2]>:$input);
  let results = (outs TileOf<[BF16, F16], [2]>:$result);
  let assemblyFormat = "$input attr-dict `:` type($input)";
}

def TileGpu_WgmmaWaitOp : TileGpu_Op<"wgmma_wait", [
    DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "Waits for this warp's products, but for the last `pending`";
  let description = [{
    Names the results that are then ready, and the buffers that were being read.
  }];
  let arguments = (ins Variadic<AnyTypeOf<[TileOf<[F32], [2]>, TileGpu_SharedType]>>:$finished,
                       I32Attr:$pending);
  let assemblyFormat = "$finished `pending` $pending attr-dict `:` type($finished)";
}
