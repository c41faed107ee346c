// Target::parse.

#include "gdn/Runtime/Target.h"

#include "llvm/ADT/StringExtras.h"

#include <gmock/gmock.h>

using namespace gdn;
using testing::HasSubstr;

namespace {

Target parse(llvm::StringRef name) {
  return llvm::cantFail(Target::parse(name));
}
std::string getError(llvm::StringRef name) {
  return toString(Target::parse(name).takeError());
}

TEST(Target, Gpus) {
  for (auto [name, capability, bytes] : {std::tuple{"sm_80", 80, 166912},
                                         {"sm_86", 86, 101376},
                                         {"sm_89", 89, 101376},
                                         {"sm_90a", 90, 232448},
                                         {"sm_100", 100, 232448},
                                         {"sm_120", 120, 101376}}) {
    Target target = parse(name);
    EXPECT_TRUE(target.isCuda());
    EXPECT_EQ(target.capability, capability);
    EXPECT_EQ(target.sharedBytes, bytes);
  }
}

TEST(Target, HostHasSortedFeatures) {
  Target host = parse("cpu");
  EXPECT_FALSE(host.isCuda());
  auto features = llvm::to_vector(llvm::split(host.features, ','));
  EXPECT_GT(features.size(), 1U);
  EXPECT_TRUE(llvm::is_sorted(features));
}

TEST(Target, Refusals) {
  EXPECT_THAT(getError("sm_75"), HasSubstr("sm_75 is too old"));
  for (const char *name : {"sm_90", "sm_", "", "gpu", "cpus"})
    EXPECT_THAT(getError(name), testing::AllOf(HasSubstr("unknown target"),
                                               HasSubstr("sm_90a")));
}

#ifdef __x86_64__
TEST(Target, X86Models) {
  Target avx2 = parse("cpu:x86-64-v3");
  EXPECT_EQ(avx2.name, "cpu");
  EXPECT_EQ(avx2.vectorBits, 256);
  EXPECT_THAT(avx2.features, testing::Not(HasSubstr("+avx512")));
  EXPECT_EQ(parse("cpu:x86-64-v4").vectorBits, 512);
  EXPECT_THAT(getError("cpu:x86-64-v2"), HasSubstr("lacks AVX2"));
  EXPECT_THAT(getError("cpu:zen"), HasSubstr("unknown processor model 'zen'"));
  EXPECT_THAT(getError("cpu:"), HasSubstr("unknown processor model ''"));
}
#endif

} // namespace
