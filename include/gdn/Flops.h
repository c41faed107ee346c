//===- Flops.h - Counts a model's FLOPs on real rows of tokens ------------===//
//
// Part of the public API. It needs what gdn/Jit.h needs, and nothing of LLVM.
//
//   auto counter = gdn::FlopCounter::fromConfig(configText, {.mtpLayers = 1});
//   gdn::TokenRow row{.lengths = {1280}, .images = {{864, 1152}}};
//   gdn::FlopReport report = counter.count({row}, {.batch = 32});
//
// Every function may be called from any number of threads at once, and reports
// failure by throwing gdn::Error. Structs and enums only ever grow at their
// end. docs/flops.md has the definitions.
//
//===----------------------------------------------------------------------===//

#ifndef GDN_FLOPS_H
#define GDN_FLOPS_H

#include "gdn/Jit.h"

namespace gdn {

struct FlopOptions {
  /// Every attention layer sees its whole document, whatever its mask was.
  bool bidirectional = false;
  /// Multi-token prediction layers to add. Only for a config.
  int64_t mtpLayers = 0;
  /// The weights that are not trained: "vision", "merger", "language", "mtp",
  /// or any other dotted prefix of the names of the function's arguments.
  std::vector<std::string> frozen;
  /// "exact", or "megatron" (also called "maxtext") to compare with their logs.
  std::string convention = "exact";
  /// What messages call the text.
  std::string fileName = "<string>";
};

/// In pixels, after resizing.
struct ImageSize {
  int64_t height = 0;
  int64_t width = 0;
};

/// One row of a batch: the documents that are packed into it.
struct TokenRow {
  /// In tokens, those of the images included.
  std::vector<int64_t> lengths;
  std::vector<ImageSize> images;
};

/// One optimizer step. Zero or empty means not given.
struct TrainingStep {
  /// The rows of a step, on all GPUs together. Defaults to the rows that are
  /// counted; otherwise the step holds this many of their mean.
  int64_t batch = 0;
  double seconds = 0;
  int64_t gpus = 1;
  /// A name such as "H100" or "A100", which gives the peak.
  std::string gpu;
  /// Of one GPU, in place of a name.
  double peakTflops = 0;
};

/// A number of FLOPs, which may be far beyond 2^64.
struct FlopNumber {
  /// Exact, in decimal.
  std::string digits = "0";
  /// The nearest double.
  double value = 0;
};

struct FlopPart {
  /// A category such as "linear", or a part of one such as "linear/mlp".
  std::string name;
  /// Each is the sum over the rows.
  FlopNumber forward, training;
};

struct GDN_API FlopReport {
  /// "linear", "attention_core", "conv1d", "gdn_core", "vision_linear" and
  /// "vision_attention_core", zeros included.
  std::vector<FlopPart> categories;
  /// The parts of those that the IR labels, without zeros.
  std::vector<FlopPart> breakdown;
  FlopPart total;

  /// What was counted. `tokens` includes `imageTokens`.
  int64_t rows = 0, documents = 0, tokens = 0, images = 0, imageTokens = 0;
  /// "exact" or "megatron".
  std::string convention;

  /// With the batch, and the name and peak of the GPU, filled in.
  TrainingStep step;
  /// The training FLOPs of one step.
  FlopNumber trainingTotal;
  /// Given the step's seconds.
  std::optional<double> tflopsPerGpu;
  /// A fraction, given the GPU too.
  std::optional<double> mfu;

  /// What was assumed, rounded or left out.
  std::vector<std::string> notes;
  /// What cannot be right, such as an MFU above 100%.
  std::vector<std::string> warnings;

  /// What `gdn flops --json` prints.
  std::string toJson() const;
  /// What `gdn flops` prints. It leaves out the notes and warnings.
  std::string toTable() const;
};

/// A model, imported and analysed once. Copies share it.
class GDN_API FlopCounter {
public:
  /// `json` is the text of a Hugging Face config.json.
  static FlopCounter fromConfig(std::string_view json,
                                const FlopOptions &options = {});
  /// `ir` is text of `gdn` ops with one public function.
  static FlopCounter fromIR(std::string_view ir,
                            const FlopOptions &options = {});

  // A move is a copy, so no FlopCounter is ever empty.
  FlopCounter(const FlopCounter &) = default;
  FlopCounter &operator=(const FlopCounter &) = default;

  /// Counts all of `rows`: one sample, one step or a whole epoch.
  FlopReport count(const std::vector<TokenRow> &rows,
                   const TrainingStep &step = {}) const;

  /// The IR that is counted, with the masks, layers and frozen weights that the
  /// options ask for. It is for counting, and need not run.
  std::string getIR() const;

  class Impl;

private:
  explicit FlopCounter(std::shared_ptr<const Impl> impl);

  std::shared_ptr<const Impl> impl;
};

} // namespace gdn

#endif // GDN_FLOPS_H
