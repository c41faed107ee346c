// gdn/Flops.h, where it offers more than the command, which pytest covers.

#include "gdn/Flops.h"

#include <gmock/gmock.h>

#include <cmath>
#include <future>

using namespace gdn;
using testing::HasSubstr;

/// A token costs 2 * (4 * 8 * 8 + 3 * 8 * 16 + 8 * 10) = 1440 in linear layers,
/// and a pair of tokens 4 * 8 = 32.
static constexpr const char *kConfig = R"({
  "model_type": "llama", "vocab_size": 10, "hidden_size": 8,
  "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2})";

static int64_t getForward(int64_t tokens) {
  return 1440 * tokens + 32 * tokens * (tokens + 1) / 2;
}

static auto refuses(const char *words) {
  return testing::Throws<Error>(testing::AllOf(
      testing::Property(&Error::getKind, ErrorKind::InvalidArgument),
      testing::Property(&Error::what, HasSubstr(words))));
}

TEST(FlopCounterTest, ReportsPartsAndTheStep) {
  FlopReport report = FlopCounter::fromConfig(kConfig).count(
      {{.lengths = {3, 1}}, {.lengths = {5}}},
      {.batch = 4, .seconds = 2, .gpus = 3, .gpu = "h100"});
  int64_t forward = getForward(3) + getForward(1) + getForward(5);
  EXPECT_EQ(report.total.forward.digits, std::to_string(forward));
  EXPECT_EQ(report.categories.at(0).name, "linear");
  EXPECT_EQ(report.categories.at(0).training.value, 3 * 9 * 1440);
  EXPECT_EQ(report.trainingTotal.value, 2 * 3 * forward);
  EXPECT_EQ(report.step.gpu, "H100 SXM");
  EXPECT_DOUBLE_EQ(report.mfu.value(), 1e-12 * double(forward) / 989);
}

TEST(FlopCounterTest, CountsItsOwnIR) {
  FlopCounter config = FlopCounter::fromConfig(kConfig, {.mtpLayers = 1});
  FlopCounter ir = FlopCounter::fromIR(config.getIR());
  EXPECT_EQ(ir.count({{.lengths = {7}}}).toJson(),
            config.count({{.lengths = {7}}}).toJson());
}

TEST(FlopCounterTest, IsSharedByThreads) {
  FlopCounter counter = FlopCounter::fromConfig(kConfig);
  std::vector<std::future<double>> totals;
  for (int64_t tokens = 0; tokens < 8; ++tokens)
    totals.push_back(std::async(std::launch::async, [&counter, tokens] {
      std::vector<TokenRow> rows(1000, {.lengths = {tokens}});
      return counter.count(rows).total.forward.value;
    }));
  for (int64_t tokens = 0; tokens < 8; ++tokens)
    EXPECT_EQ(totals[tokens].get(), 1000 * getForward(tokens));
}

TEST(FlopCounterTest, RefusesWhatTheCommandLineCannotSay) {
  FlopCounter counter = FlopCounter::fromConfig(kConfig);
  auto counting = [&](std::vector<TokenRow> rows, TrainingStep step = {}) {
    return [=] { counter.count(rows, step); };
  };
  TokenRow row{.lengths = {4}};
  EXPECT_THAT(counting({}), refuses("no row"));
  EXPECT_THAT(counting({row, {.lengths = {-1}}}), refuses("row 2"));
  EXPECT_THAT(counting({row}, {.batch = -1}), refuses("batch"));
  EXPECT_THAT(counting({row}, {.seconds = NAN}), refuses("step time"));
  EXPECT_THAT(counting({row}, {.seconds = 1e-320}), refuses("too small"));
  EXPECT_THAT(counting({row}, {.gpus = 0}), refuses("at least one GPU"));
  EXPECT_THAT(counting({row}, {.peakTflops = -1}), refuses("peak"));
  EXPECT_THAT([] { FlopCounter::fromConfig(kConfig, {.mtpLayers = -1}); },
              refuses("MTP"));
}
