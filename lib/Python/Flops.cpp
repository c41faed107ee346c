// The FLOP counter.

#include "gdn/Flops.h"

#include "Module.h"

#include <tvm/ffi/container/array.h>

using namespace gdn;
using namespace gdn::python;

using Numbers = ffi::Array<int64_t>;

/// Each of `images` holds a row's heights and widths in turn.
static std::vector<TokenRow> makeRows(const ffi::Array<Numbers> &lengths,
                                      const ffi::Array<Numbers> &images) {
  std::vector<TokenRow> rows(lengths.size());
  for (int64_t index = 0; index < std::ssize(rows); ++index) {
    Numbers documents = lengths[index], sides = images[index];
    rows[index].lengths.assign(documents.begin(), documents.end());
    for (int64_t side = 0; side < std::ssize(sides); side += 2)
      rows[index].images.push_back({sides[side], sides[side + 1]});
  }
  return rows;
}

/// Gives a function that counts, and answers in JSON.
static ffi::Function makeCounter(const ffi::Bytes &config,
                                 const std::string &fileName,
                                 bool bidirectional, int64_t mtpLayers,
                                 const ffi::Array<ffi::String> &frozen,
                                 const std::string &convention) {
  FlopCounter counter = FlopCounter::fromConfig(
      {config.data(), config.size()}, {.bidirectional = bidirectional,
                                       .mtpLayers = mtpLayers,
                                       .frozen = {frozen.begin(), frozen.end()},
                                       .convention = convention,
                                       .fileName = fileName});
  return expose([counter](const ffi::Array<Numbers> &lengths,
                          const ffi::Array<Numbers> &images, int64_t batch,
                          double seconds, int64_t gpus, const std::string &gpu,
                          double peakTflops) {
    TrainingStep step{batch, seconds, gpus, gpu, peakTflops};
    return counter.count(makeRows(lengths, images), step).toJson();
  });
}

/// The model FLOPs of a program on one token.
static int64_t countTokenFlops(const std::string &ir) {
  TokenRow row{.lengths = {1}};
  return std::stoll(FlopCounter::fromIR(ir).count({row}).total.forward.digits);
}

void python::addFlops(Fields &module) {
  module.Set("count_token_flops", expose(countTokenFlops));
  module.Set("make_flop_counter", expose(makeCounter));
}
