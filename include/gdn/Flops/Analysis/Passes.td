// The pass that prints FLOP counts.

#ifndef GDN_FLOPS_ANALYSIS_PASSES_TD
#define GDN_FLOPS_ANALYSIS_PASSES_TD

include "mlir/Pass/PassBase.td"

def PrintFlops : Pass<"gdn-print-flops", "::mlir::ModuleOp"> {
  let summary = "Prints each entry function's FLOPs and least bytes";
  let description = [{
    Writes to the standard output formulas over the arguments' sizes or, given
    lengths, their values. The IR is left as it is. Only contractions count, and
    a multiply-add is 2.

    | Count | Known on | Is |
    |---|---|---|
    | `forward` | `gdn` | Model FLOPs: real tokens and allowed pairs, whatever the schedule |
    | `training` | `gdn` | Each product, and once more for each operand that needs a gradient. A trained weight always makes it 3 |
    | `executed` | `tile` | 2MNK for each `tile.dot`, and the 16x16 block products of each `tile.tri_inverse`, padding included |
    | `tensor cores` | `tile` | What a GPU issues for those: three TF32 passes for f32, and a copy for warps that outnumber the blocks of 16 rows |
    | `least bytes` | `tile` | What the kernels access of the arguments and results, up to the size of each |

    Calls, `scf.for`, `scf.if` and launches are followed. Elementwise ops and
    views are free. Any other op, and any bound that does not follow from sizes
    and integer arguments, makes a count "unknown" and is named.

    | Attribute | On | Meaning |
    |---|---|---|
    | `gdn.part` | op or function | Labels what it counts. Nested labels are joined by `/` |
    | `gdn.frozen` | argument or op | This value needs no gradient. The entry's other float arguments do |
    | `gdn.holds` | entry's argument | What fills it: `tokens`, `batch`, `documents`, `patches`, `images`, `tiles`, `image_tokens` or `image_spans` |
    | `gdn.images` | entry | `patch` and `merge`, and perhaps `side` or `tile`: how images are cut up |
  }];
  let options = [
    ListOption<"lengths", "seq-lens", "int64_t", "The lengths of one row's documents">,
    ListOption<"images", "images", "std::string", "The row's images, each as HxW">,
    Option<"convention", "convention", "::gdn::flops::Convention",
           "::gdn::flops::Convention::Exact", "How model FLOPs are counted", [{
      ::llvm::cl::values(
          clEnumValN(::gdn::flops::Convention::Exact, "exact", "Allowed pairs"),
          clEnumValN(::gdn::flops::Convention::Megatron, "megatron", "As Megatron and MaxText do"))
    }]>
  ];
}

#endif // GDN_FLOPS_ANALYSIS_PASSES_TD
