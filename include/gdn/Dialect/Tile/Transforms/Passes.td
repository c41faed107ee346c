include "mlir/Pass/PassBase.td"

def Mirror : Pass<"tile-mirror", "::gdn::tile::KernelOp"> {
  let summary = "Transpose every matrix of a kernel that is marked `mirror`";
  let description = [{
    `a b` becomes `b^T a^T`, rows and columns change places, and loads and
    stores gain a transpose, which cancels any that they had. Results are the
    same. An algorithm is thus written once, although tensor cores want its
    state as the left operand and SIMD lanes want it as the right one. Needs a
    verified kernel.
  }];
}

def FuseMultiplyAdds : Pass<"tile-fuse-multiply-adds", "::gdn::tile::KernelOp"> {
  let summary = "Fuse products with the sums that use them; changes rounding";
  let description = [{
    A product whose one use is a sum or a difference in its block becomes a
    `math.fma`. Needs the attribute `tile.fuse`, which the kernels of `nondet`
    ops get, and removes it. Any other kernel stays as it is.
  }];
}

def SelectRoles : Pass<"tile-select-roles", "::gdn::tile::KernelOp"> {
  let summary = "Give a hand-written kernel roles, or take them away";
  let description = [{
    A kernel that lists no roles, and has a product that suits wgmma, gets one
    role of its `warps`, and a `load` role if its loops load matrices.
  }];
  let options = [
    Option<"enable", "enable", "bool", "true", "Whether the schedule is wgmma">
  ];
}

def Simplify : Pass<"tile-simplify", "::mlir::ModuleOp"> {
  let summary = "Fold ops, inline loops of one iteration, and drop dead code";
  let description = [{
    The part of `canonicalize` that is safe here. The rest would turn valid
    kernels into ops and types that the back ends do not take, and would merge
    views that the launch plan has to check one by one.
  }];
}

def VerifyKernels : Pass<"tile-verify-kernels", "::gdn::tile::KernelOp"> {
  let summary = "Refuse ops and types that the back ends do not compile";
  let description = [{
    A kernel may hold the `tile` ops and a fixed subset of `arith`, `math`,
    `memref` and `scf`. A tile has at most 65536 elements, and
    `tile.tri_inverse` at most 128 rows. The IR is left as it is.
  }];
}

def InferAlignment : Pass<"tile-infer-alignment", "::mlir::ModuleOp"> {
  let summary = "Record on each kernel's memrefs what all its launches guarantee";
  let description = [{
    Follows the alignment of the host's arguments and workspaces through views,
    and writes `tile.alignment`. Needs all launches in the module.
  }];
}

def VerifyDeterminism : Pass<"tile-verify-determinism", "::mlir::ModuleOp"> {
  let summary = "Prove that every kernel not marked `nondet` is deterministic";
  let description = [{
    For each launch it proves that no two programs store to one element, that no
    program reads what another stores, and that the bounds of a float sum do not
    depend on the batch. What it cannot prove is an error. The IR is left as it
    is. Needs the spans unexpanded, since they are its premises.
  }];
}

def ExpandSpans : Pass<"tile-expand-spans", "::gdn::tile::KernelOp"> {
  let summary = "Spell out tile.span, find_piece and pool_slot as loads and arithmetic";
  let description = [{
    These ops exist to state premises to the determinism verifier and the FLOP
    analysis, so the back ends need not know them. `tile.find_piece` becomes a
    bisection, and `tile.pool_slot` a search for a second entry with its slot.
  }];
}
