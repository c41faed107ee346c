// The element types of tensors.

#include "gdn/Jit.h"

using namespace gdn;

namespace {
struct Description {
  const char *name;
  DLDataType dlpack;
};
} // namespace

/// Indexed by DType.
static constexpr std::array<Description, 6> kTypes = {{
    {"f32", {kDLFloat, 32, 1}},
    {"bf16", {kDLBfloat, 16, 1}},
    {"f16", {kDLFloat, 16, 1}},
    {"i32", {kDLInt, 32, 1}},
    {"i64", {kDLInt, 64, 1}},
    {"ui8", {kDLUInt, 8, 1}},
}};

static const Description &describe(DType type) {
  auto index = static_cast<size_t>(type);
  if (index >= kTypes.size())
    throw Error(ErrorKind::InvalidArgument,
                std::to_string(index) + " is not a gdn::DType");
  return kTypes[index];
}

const char *gdn::getName(DType type) { return describe(type).name; }

size_t gdn::getByteSize(DType type) { return describe(type).dlpack.bits / 8; }

DLDataType gdn::toDLPack(DType type) { return describe(type).dlpack; }

std::optional<DType> gdn::fromDLPack(DLDataType type) {
  for (size_t index = 0; index < kTypes.size(); ++index) {
    DLDataType known = kTypes[index].dlpack;
    if (type.code == known.code && type.bits == known.bits && type.lanes == 1)
      return static_cast<DType>(index);
  }
  return std::nullopt;
}
