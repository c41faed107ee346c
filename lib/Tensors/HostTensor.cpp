#include "gdn/Tensors/HostTensor.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Alignment.h"
#include "llvm/Support/MathExtras.h"

#include <bit>
#include <cmath>

using namespace llvm;
using namespace gdn;

namespace {
struct ElementInfo {
  StringLiteral name;
  int64_t bytes;
};
} // namespace

/// In the order of `Element`.
static constexpr ElementInfo kElements[] = {{"bf16", 2}, {"f16", 2}, {"f32", 4},
                                            {"f64", 8},  {"i32", 4}, {"i64", 8},
                                            {"ui8", 1}};

/// What a GPU's allocator gives, so that the emulator sees the same.
static constexpr size_t kAlignment = 256;

StringRef gdn::getName(Element element) {
  return kElements[static_cast<int>(element)].name;
}

std::optional<Element> gdn::parseElement(StringRef name) {
  for (auto [index, info] : enumerate(kElements))
    if (info.name == name)
      return static_cast<Element>(index);
  return std::nullopt;
}

int64_t gdn::getByteWidth(Element element) {
  return kElements[static_cast<int>(element)].bytes;
}

bool gdn::isFloat(Element element) { return element < Element::I32; }

/// Rounds to nearest, ties to even. APFloat is too slow for whole tensors.
static uint16_t encodeBFloat(float value) {
  if (std::isnan(value))
    return 0x7fc0;
  auto bits = std::bit_cast<uint32_t>(value);
  return (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

static float decodeBFloat(uint16_t bits) {
  return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16);
}

double gdn::roundTo(Element element, double value) {
  switch (element) {
  case Element::BF16:
    return decodeBFloat(encodeBFloat(static_cast<float>(value)));
  case Element::F16:
    return static_cast<_Float16>(value);
  case Element::F32:
    return static_cast<float>(value);
  default:
    return value;
  }
}

std::string gdn::describeShape(ArrayRef<int64_t> shape) {
  auto sizes = map_range(shape, [](int64_t size) {
    return size < 0 ? "?" : std::to_string(size);
  });
  return "[" + join(sizes, ", ") + "]";
}

std::optional<int64_t> gdn::countBytes(ArrayRef<int64_t> shape,
                                       int64_t elementBytes) {
  // Strides must not overflow either, so a zero does not excuse the rest.
  int64_t bytes = elementBytes;
  for (int64_t size : shape)
    if (size < 0 || MulOverflow(bytes, std::max<int64_t>(size, 1), bytes))
      return std::nullopt;
  return is_contained(shape, 0) ? 0 : bytes;
}

Expected<HostTensor> HostTensor::zeros(Element element,
                                       ArrayRef<int64_t> shape) {
  HostTensor tensor;
  tensor.element = element;
  tensor.shape.assign(shape);
  std::optional<int64_t> bytes = countBytes(shape, getByteWidth(element));
  if (bytes)
    tensor.allocation.reset(std::calloc(*bytes + kAlignment, 1));
  if (!tensor.allocation)
    return createStringError(std::make_error_code(std::errc::not_enough_memory),
                             "out of memory for a tensor of " +
                                 tensor.describe());
  tensor.count = *bytes / getByteWidth(element);
  tensor.data = static_cast<char *>(tensor.allocation.get());
  tensor.data += offsetToAlignedAddr(tensor.data, Align(kAlignment));
  return tensor;
}

std::string HostTensor::describe() const {
  return describeShape(shape) + " " + getName(element).str();
}

double HostTensor::get(int64_t index) const {
  assert(index >= 0 && index < count);
  switch (element) {
  case Element::BF16:
    return decodeBFloat(reinterpret_cast<const uint16_t *>(data)[index]);
  case Element::F16:
    return reinterpret_cast<const _Float16 *>(data)[index];
  case Element::F32:
    return reinterpret_cast<const float *>(data)[index];
  case Element::F64:
    return reinterpret_cast<const double *>(data)[index];
  case Element::I32:
    return reinterpret_cast<const int32_t *>(data)[index];
  case Element::I64:
    return static_cast<double>(reinterpret_cast<const int64_t *>(data)[index]);
  case Element::U8:
    return reinterpret_cast<const uint8_t *>(data)[index];
  }
  llvm_unreachable("unknown element type");
}

template <typename T>
static void store(char *data, int64_t index, double value) {
  reinterpret_cast<T *>(data)[index] = static_cast<T>(value);
}

void HostTensor::set(int64_t index, double value) {
  assert(index >= 0 && index < count);
  switch (element) {
  case Element::BF16:
    reinterpret_cast<uint16_t *>(data)[index] =
        encodeBFloat(static_cast<float>(value));
    return;
  case Element::F16:
    return store<_Float16>(data, index, value);
  case Element::F32:
    return store<float>(data, index, value);
  case Element::F64:
    return store<double>(data, index, value);
  case Element::I32:
    return store<int32_t>(data, index, value);
  case Element::I64:
    return store<int64_t>(data, index, value);
  case Element::U8:
    return store<uint8_t>(data, index, value);
  }
}

Expected<HostTensor> HostTensor::convertTo(Element target) const {
  if (isFloat(target) != isFloat(element) ||
      (target == Element::U8) != (element == Element::U8))
    return createStringError(getName(element) + " cannot be converted to " +
                             getName(target));
  Expected<HostTensor> result = zeros(target, shape);
  if (!result)
    return result.takeError();
  if (target == element) {
    std::memcpy(result->data, data, getNumBytes());
    return result;
  }
  for (int64_t i = 0; i < count; ++i) {
    double value = get(i);
    if (target == Element::I32 && (value < INT32_MIN || value > INT32_MAX))
      return createStringError("element %ld is %.0f, which does not fit i32", i,
                               value);
    result->set(i, value);
  }
  return result;
}
