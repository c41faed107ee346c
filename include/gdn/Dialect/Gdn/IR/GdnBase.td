// The gdn dialect and its attributes, and what its ops have in common.

#ifndef GDN_DIALECT_GDN_IR_GDNBASE_TD
#define GDN_DIALECT_GDN_IR_GDNBASE_TD

include "gdn/Dialect/Gdn/IR/GdnInterfaces.td"
include "gdn/Dialect/Gdn/IR/Signature.td"
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Gdn_Dialect : Dialect {
  let name = "gdn";
  let cppNamespace = "::gdn";
  let summary = "Gated DeltaNet and causal convolution on whole tensors";
  let description = [{
    A program is one `func.func` of these ops. `tensor.extract_slice`,
    `expand_shape`, `collapse_shape`, `cast` and `dim` may connect them; they
    become views and copy nothing. `tile.name` names arguments and results.
    Batch size, length and the number of sequences may be dynamic. A `memref`
    argument, of any strides, is a pool of states that an op changes in place.

    An op that mixes tokens takes either a batch of `B` sequences of `T` tokens
    or, with `cu_seqlens` of `N + 1` boundaries, `N` sequences packed into one row
    (`B = 1`). Boundaries start at 0, never decrease and end at `T` or before.
    A sequence may be empty, and rows after the last boundary give zeros.
    Boundaries that break these rules are refused if the host can read them,
    and otherwise turn every result into NaN. One sequence's values, NaN
    included, never reach another's results.

    A backward op takes the operands of the forward op and the gradients of its
    results. It gives a gradient for each float tensor of the forward op, in
    order and of that tensor's type, and computes only those that are used.

    Verifiers hold the mathematics, and `gdn-select-schedule` reports a target's
    limits. Left out on purpose: memory, layouts and automatic differentiation.
  }];
  let dependentDialects = ["::gdn::tile::TileDialect", "::mlir::tensor::TensorDialect"];
  let useDefaultAttributePrinterParser = 1;
}

//===----------------------------------------------------------------------===//
// Attributes
//===----------------------------------------------------------------------===//

class Gdn_Enum<string name, string summary, list<I32EnumAttrCase> cases>
    : I32EnumAttr<name, summary, cases> {
  let cppNamespace = "::gdn";
  let genSpecializedAttr = 0;
}

def Gdn_Mode : Gdn_Enum<"Mode", "det or nondet",
    [I32EnumAttrCase<"Det", 0, "det">, I32EnumAttrCase<"Nondet", 1, "nondet">]>;

def Gdn_DeterminismAttr : AttrDef<Gdn_Dialect, "Determinism"> {
  let mnemonic = "determinism";
  let summary = "Whether an op promises the same bits every time";
  let description = [{
    With `det`, a sequence's results depend on that sequence alone, for a given
    version, target and schedule: not on the run, its neighbours, its offset,
    the batch size, the strides, or the number of threads. `nondet` makes no
    such promise and keeps the same accuracy.

    `segment`, a multiple of 64, lets the chunked delta rule and its backward
    work on the parts of one sequence in parallel. They cut each sequence, from
    its first token, into segments of that length, and run the stages that
    `gdn.delta_rule_summary` describes. A sequence of at most two segments gets
    the bits that it has without `segment`. `nondet` chooses a length from the
    sizes of each call, as a multiple of `segment` if that is given. Other ops
    ignore it.

        #gdn.determinism<det, segment = 4096>

    As the encoding of a tensor, the attribute says which mode made it. No op of
    the other mode takes such a tensor.
  }];
  let parameters = (ins EnumParameter<Gdn_Mode>:$mode,
                        OptionalParameter<"std::optional<int64_t>">:$segment);
  let builders = [AttrBuilder<(ins "::gdn::Mode":$mode),
                              "return $_get($_ctxt, mode, std::nullopt);">];
  let assemblyFormat = "`<` $mode (`,` `segment` `=` $segment^)? `>`";
  let genVerifyDecl = 1;
}

def Gdn_ScheduleKind : Gdn_Enum<"ScheduleKind", "a family of schedules",
    [I32EnumAttrCase<"Simd", 0, "simd">, I32EnumAttrCase<"Mma", 1, "mma">,
     I32EnumAttrCase<"Wgmma", 2, "wgmma">]>;

def Gdn_ScheduleAttr : AttrDef<Gdn_Dialect, "Schedule"> {
  let mnemonic = "schedule";
  let summary = "How an op is cut into kernels and tiles";
  let description = [{
    `simd` is for CPUs, `mma` for tensor cores, and `wgmma` for those of Hopper.
    A program works on `chunk` tokens of `slice` columns at a time, and fetches
    `stages - 1` chunks ahead, or for the delta rule under `mma` as many of
    those as fit in shared memory. The columns are values for the delta rule,
    channels for the convolution, output features for `gdn.linear`, and the keys
    of a step for `gdn.attention`.
    `gdn-select-schedule` fills this in where the author has not.

        #gdn.schedule<mma, chunk = 64, slice = 128, stages = 2>
  }];
  let parameters = (ins EnumParameter<Gdn_ScheduleKind>:$kind, "int64_t":$chunk,
                        "int64_t":$slice, "int64_t":$stages);
  let assemblyFormat = "`<` $kind `,` struct($chunk, $slice, $stages) `>`";
  let genVerifyDecl = 1;
}

//===----------------------------------------------------------------------===//
// Ops
//===----------------------------------------------------------------------===//

class Gdn_BaseOp<string mnemonic, list<Trait> traits>
    : Op<Gdn_Dialect, mnemonic, traits # [Gdn_Trait<"HasSignature">]>, Gdn_Signature;

class Gdn_Op<string mnemonic, list<Trait> traits = []>
    : Gdn_BaseOp<mnemonic, traits # [Gdn_OperatorInterface, AttrSizedOperandSegments]>;

/// An op with these gives a gradient for each variable and parameter that it has.
def Gdn_GivesGradients : Gdn_Trait<"GivesGradients"> {
  let extraConcreteClassDefinition = [{
    ::llvm::LogicalResult $cppClass::inferReturnTypes(
        ::mlir::MLIRContext *, std::optional<::mlir::Location>, Adaptor operands,
        ::llvm::SmallVectorImpl<::mlir::Type> &types) {
      return inferGradientTypes(getOperationName(), operands, types);
    }
  }];
}
defvar Gdn_BackwardTraits = [Pure, InferTypeOpAdaptor, Gdn_GivesGradients];
defvar Gdn_Gradients = (outs Variadic<AnyRankedTensor>:$gradients);

#endif // GDN_DIALECT_GDN_IR_GDNBASE_TD
