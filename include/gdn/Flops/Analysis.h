// Counts a function's FLOPs and bytes as formulas over its arguments. The
// gdn-print-flops pass in Flops/Passes.td defines the counts.

#ifndef GDN_FLOPS_ANALYSIS_H
#define GDN_FLOPS_ANALYSIS_H

#include "gdn/Flops/Analysis/Evaluator.h"

#include "llvm/ADT/StringRef.h"

namespace mlir {
class DialectRegistry;
class ModuleOp;
namespace func {
class FuncOp;
} // namespace func
} // namespace mlir

namespace gdn::flops {

// The attributes that the analysis reads; the pass explains each.
inline constexpr llvm::StringLiteral kPartAttr = "gdn.part";
inline constexpr llvm::StringLiteral kFrozenAttr = "gdn.frozen";
inline constexpr llvm::StringLiteral kHoldsAttr = "gdn.holds";
inline constexpr llvm::StringLiteral kImagesAttr = "gdn.images";

enum class Convention : uint8_t {
  Exact,
  /// As Megatron and MaxText count: s^2 / 2 pairs for s causal tokens, and four
  /// products a token for the delta rule.
  Megatron,
};

enum class Kind : uint8_t { Linear, Attention, Conv1d, DeltaRule };

/// "linear", "attention", "conv1d" or "delta_rule".
llvm::StringRef getName(Kind kind);

/// The model FLOPs of the ops of one kind under one label.
template <typename Number>
struct Part {
  /// The enclosing `gdn.part` attributes, outermost first and joined by '/'.
  std::string label;
  Kind kind;
  Number forward, training;
};

/// How an argument follows from a row's documents and images. A tile is what a
/// tower attends over: a whole image, unless ImageLayout::tile cuts it.
enum class Holds : uint8_t {
  Other,
  Tokens,      ///< "tokens": all documents, packed.
  Batch,       ///< "batch": a document in each row, so all of one length.
  Documents,   ///< "documents": their boundaries.
  Patches,     ///< "patches": those of all tiles, packed.
  Images,      ///< "images": the boundaries of the tiles among those patches.
  Tiles,       ///< "tiles": a tile in each row.
  ImageTokens, ///< "image_tokens": the tokens that stand for images, packed.
  ImageSpans,  ///< "image_spans": where each image lies among all tokens.
};

struct Input {
  /// Dynamic sizes are negative.
  llvm::SmallVector<int64_t, 4> shape;
  bool isInteger = false;
  Holds holds = Holds::Other;
};

/// How a model cuts up images. Sizes are in pixels.
struct ImageLayout {
  int64_t patch = 0;
  /// A square of `merge` x `merge` patches becomes one token.
  int64_t merge = 1;
  /// If not zero, every image is resized to a square of this side.
  int64_t side = 0;
  /// If not zero, images are cut into square tiles of this side, and an image
  /// of several tiles gets one more, which shows it whole.
  int64_t tile = 0;
};

/// It refers to no IR, and any number of threads may read it.
struct Formulas {
  /// The value of one of the formulas below. An error's message completes
  /// "unknown, because ...".
  llvm::Expected<Count> evaluate(const Formula &formula,
                                 llvm::ArrayRef<Argument> arguments) const;

  Atoms atoms;
  /// One of each for each argument of the function.
  std::vector<std::string> names;
  std::vector<Input> inputs;
  std::optional<ImageLayout> imageLayout;

  /// Known on `gdn` ops. The totals are the sums of the parts, plus an unknown
  /// for each op that cannot be counted.
  std::vector<Part<Formula>> parts;
  Formula forward, training;
  /// Known on `tile` ops.
  Formula executed, tensorCore, leastBytes;
};

/// The functions with a body that no other calls, or all if they recurse.
std::vector<mlir::func::FuncOp> findEntries(mlir::ModuleOp module);

/// Fails on recursion and on malformed attributes.
llvm::Expected<Formulas> analyze(mlir::func::FuncOp function,
                                 Convention convention = Convention::Exact);
/// Analyses the module's entry, of which there must be one.
llvm::Expected<Formulas> analyze(mlir::ModuleOp module,
                                 Convention convention = Convention::Exact);

/// Attaches CountableOpInterface to the `gdn` and `tile` ops. `analyze` does so
/// itself, which is too late only inside a pass.
void registerInterfaces(mlir::DialectRegistry &registry);

} // namespace gdn::flops

#endif // GDN_FLOPS_ANALYSIS_H
