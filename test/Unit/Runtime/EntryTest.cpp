// Keys, and the bytes of entries.

#include "Samples.h"

#include "llvm/Support/raw_ostream.h"

#include <gmock/gmock.h>

#include <set>

using namespace gdn;
using namespace gdn::test;

namespace {
struct KeyFields {
  CacheKey getKey() const { return makeCacheKey(ir, options, toolchain); }

  std::string ir = "ir";
  CompilerOptions options{
      {"sm_90a", 90, true, true, 1, "triple", "cpu", "+avx2", 256}, "mma"};
  Toolchain toolchain{"compiler", "nvrtc", {{"a.h", "text"}}};
};
} // namespace

TEST(CacheKey, EachFieldChangesIt) {
  std::set keys = {KeyFields().getKey(), KeyFields().getKey()};
  ASSERT_EQ(keys.size(), 1U);
#define EXPECT_NEW_KEY(change)                                                 \
  {                                                                            \
    KeyFields fields;                                                          \
    fields.change;                                                             \
    EXPECT_TRUE(keys.insert(fields.getKey()).second) << #change;               \
  }
  EXPECT_NEW_KEY(ir += " ")
  EXPECT_NEW_KEY(options.schedule = "wgmma")
  EXPECT_NEW_KEY(options.isPtxOnly = true)
  EXPECT_NEW_KEY(options.target.name = "sm_90")
  EXPECT_NEW_KEY(options.target.capability++)
  EXPECT_NEW_KEY(options.target.sharedBytes++)
  EXPECT_NEW_KEY(options.target.hasStoreMatrix ^= true)
  EXPECT_NEW_KEY(options.target.hasWgmma ^= true)
  EXPECT_NEW_KEY(options.target.triple = "other")
  EXPECT_NEW_KEY(options.target.cpu = "other")
  EXPECT_NEW_KEY(options.target.features = "-avx2")
  EXPECT_NEW_KEY(options.target.vectorBits = 512)
  EXPECT_NEW_KEY(toolchain.compiler = "other")
  EXPECT_NEW_KEY(toolchain.nvrtc = "other")
  EXPECT_NEW_KEY(toolchain.headers[0].first = "other")
  EXPECT_NEW_KEY(toolchain.headers[0].second = "other")
  EXPECT_NEW_KEY(toolchain.headers.emplace_back())
}

TEST(CacheKey, FieldsDoNotRunIntoEachOther) {
  EXPECT_NE(KeyBuilder().add("ab", "c").finish(),
            KeyBuilder().add("a", "bc").finish());
  EXPECT_NE(KeyBuilder().add("a", "b").add("c", "d").finish(),
            KeyBuilder().add("a", "bcd").finish());
}

TEST(BuildId, BelongsToTheObjectThatHoldsTheAddress) {
  auto ours = getBuildId(reinterpret_cast<const void *>(&getBuildId));
  ASSERT_TRUE(ours);
  EXPECT_THAT(*ours, testing::MatchesRegex("[0-9a-f]{16,}"));
  EXPECT_EQ(getBuildId(reinterpret_cast<const void *>(&makeCacheKey)), ours);
  EXPECT_NE(getBuildId(stderr), ours);
  EXPECT_FALSE(getBuildId(&ours));
}

static std::string print(const LaunchPlan &plan) {
  std::string text;
  llvm::raw_string_ostream os(text);
  plan.print(os);
  return text;
}

static std::string getProblem(llvm::StringRef bytes, int key = 1) {
  return llvm::toString(decodeEntry(bytes, getKey(key)).takeError());
}

TEST(Entry, KeepsEverything) {
  CompiledProgram program = getProgram(1);
  std::string bytes = encodeEntry(getKey(1), program);
  CompiledProgram decoded = llvm::cantFail(decodeEntry(bytes, getKey(1)));
  EXPECT_EQ(print(decoded.plan), print(program.plan));
  EXPECT_EQ(decoded.binary.code, program.binary.code);
  EXPECT_EQ(encodeEntry(getKey(1), decoded), bytes);
}

TEST(Entry, EveryOtherLengthIsRefused) {
  std::string bytes = encodeEntry(getKey(1), getProgram(1));
  for (size_t size = 0; size < bytes.size(); ++size)
    ASSERT_NE(getProblem(bytes.substr(0, size)), "") << size;
  EXPECT_THAT(getProblem(bytes + "x"), testing::HasSubstr("that it declares"));
}

TEST(Entry, EveryFlippedBitIsRefused) {
  std::string bytes = encodeEntry(getKey(1), getProgram(1));
  for (size_t bit = 0; bit < 8 * bytes.size(); ++bit) {
    std::string flipped = bytes;
    flipped[bit / 8] = static_cast<char>(bytes[bit / 8] ^ (1 << bit % 8));
    ASSERT_NE(getProblem(flipped), "") << bit;
  }
}

TEST(Entry, SaysWhatIsWrong) {
  std::string bytes = encodeEntry(getKey(1), getProgram(1));
  auto changed = [&](size_t at) {
    return std::string(bytes).replace(at, 1, "\7");
  };
  EXPECT_EQ(getProblem(bytes, 2), "it belongs to another key");
  EXPECT_EQ(getProblem(changed(0)), "it is not a cache entry");
  EXPECT_THAT(getProblem(changed(8)), testing::StartsWith("it has format 7"));
  EXPECT_EQ(getProblem(changed(kEntryHeaderBytes)), "its checksum is wrong");
}
