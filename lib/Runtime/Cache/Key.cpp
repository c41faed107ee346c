// Cache keys.

#include "gdn/Runtime/Cache/Key.h"

#include "llvm/Support/Endian.h"

using namespace gdn;
using llvm::StringRef;

KeyBuilder &KeyBuilder::add(StringRef name, StringRef value) {
  for (StringRef text : {name, value}) {
    std::array<uint8_t, 8> length;
    llvm::support::endian::write64le(length.data(), text.size());
    hasher.update(length);
    hasher.update(text);
  }
  return *this;
}

KeyBuilder &KeyBuilder::add(StringRef name, int64_t value) {
  return add(name, std::to_string(value));
}

CacheKey gdn::makeCacheKey(StringRef ir, const CompilerOptions &options,
                           const Toolchain &toolchain) {
  // A new member of one of these structs stops the build until it is hashed.
  const auto &[target, schedule, isPtxOnly] = options;
  const auto &[name, capability, hasStoreMatrix, hasWgmma, sharedBytes, triple,
               cpu, features, vectorBits] = target;
  const auto &[compiler, nvrtc, headers] = toolchain;

  KeyBuilder key;
  key.add("format", kEntryFormat)
      .add("ir", ir)
      .add("schedule", schedule)
      .add("ptx only", isPtxOnly)
      .add("target", name)
      .add("capability", capability)
      .add("shared bytes", sharedBytes)
      .add("stmatrix", hasStoreMatrix)
      .add("wgmma", hasWgmma)
      .add("triple", triple)
      .add("cpu", cpu)
      .add("features", features)
      .add("vector bits", vectorBits)
      .add("compiler", compiler)
      .add("nvrtc", nvrtc);
  for (auto [header, text] : headers)
    key.add("header", header).add("text", text);
  return key.finish();
}
