// Checks on one tensor. None of them allocates unless it fails.

#include "gdn/Runtime/Operand.h"

#include "llvm/Support/MathExtras.h"

using namespace gdn;
using llvm::ArrayRef;
using llvm::formatv;

std::string gdn::spellShape(ArrayRef<int64_t> shape) {
  std::string text;
  llvm::raw_string_ostream os(text);
  llvm::interleaveComma(shape, os, [&](int64_t size) {
    os << (size == kDynamicSize ? "?" : std::to_string(size));
  });
  return "[" + text + "]";
}

static std::string describe(DLDataType type) {
  static constexpr std::array kPrefixes = {"i",  "u",       "f",   "handle",
                                           "bf", "complex", "bool"};
  std::string name =
      type.code < kPrefixes.size()
          ? formatv("{0}{1}", kPrefixes[type.code], +type.bits).str()
          : formatv("DLPack type {0} of {1} bits", +type.code, +type.bits)
                .str();
  return type.lanes == 1 ? name : formatv("{0}x{1}", name, type.lanes).str();
}

static std::string describe(DLDevice device) {
  switch (device.device_type) {
  case kDLCPU:
  case kDLCUDAHost:
    return "in host memory";
  case kDLCUDA:
    return formatv("on cuda:{0}", device.device_id);
  case kDLCUDAManaged:
    return "in CUDA's managed memory";
  default:
    return formatv("on a device of DLPack type {0}",
                   static_cast<int>(device.device_type));
  }
}

static bool canReach(DLDevice device, DLDevice memory) {
  if (device.device_type == kDLCPU)
    return memory.device_type == kDLCPU || memory.device_type == kDLCUDAHost;
  return memory.device_type == kDLCUDAManaged ||
         (memory.device_type == kDLCUDA &&
          memory.device_id == device.device_id);
}

std::string Operand::getLabel() const {
  return formatv("{0} '{1}'", role, spec.name);
}

llvm::Error Operand::checkType() const {
  if (fromDLPack(tensor.dtype) != spec.dtype)
    return refuse("must be {0}, but is {1}", getName(spec.dtype),
                  describe(tensor.dtype));
  if (tensor.ndim != std::ssize(spec.shape))
    return refuse("must have rank {0}, as in {1}, but has rank {2}",
                  spec.shape.size(), spellShape(spec.shape), tensor.ndim);
  if (tensor.ndim > 0 && !tensor.shape)
    return refuse("has a null pointer for its shape");
  for (auto [dim, size] : llvm::enumerate(getShape()))
    if (size < 0)
      return refuse("has the negative size {0} in dimension {1}", size, dim);
  for (auto [size, expected] : llvm::zip_equal(getShape(), spec.shape))
    if (expected != kDynamicSize && size != expected)
      return refuse("must have the shape {0}, but has {1}",
                    spellShape(spec.shape), spellShape(getShape()));
  if (!offsetsFit())
    return refuse("of shape {0} is too large: its offsets overflow 64 bits",
                  spellShape(getShape()));
  return llvm::Error::success();
}

bool Operand::offsetsFit() const {
  if (isEmpty())
    return true;
  uint64_t denseBytes = getElementBytes(), span = 1;
  for (uint64_t size : getShape())
    denseBytes = llvm::SaturatingMultiply(denseBytes, size);
  if (denseBytes > INT64_MAX)
    return false;
  for (auto [dim, size] : llvm::enumerate(getShape()))
    span = llvm::SaturatingMultiplyAdd<uint64_t>(
        size - 1, llvm::AbsoluteValue(getStride(dim)), span);
  return llvm::SaturatingMultiply<uint64_t>(span, getElementBytes()) <=
         INT64_MAX;
}

llvm::Error Operand::checkData(DLDevice device, size_t alignment) const {
  if (!canReach(device, tensor.device))
    return refuse("must be {0}, but is {1}", describe(device),
                  describe(tensor.device));
  if (isEmpty())
    return llvm::Error::success();
  if (!tensor.data)
    return refuse("has a null pointer for its data");
  if (getAddress() % alignment != 0)
    return refuse("must be aligned to {0} bytes, but starts at {1:x}",
                  alignment, getAddress());
  if (ByteRange range = getRange(); range.begin > range.end)
    return refuse("has strides that lead out of the address space");
  return llvm::Error::success();
}

bool Operand::isReadable() const {
  return canReach({kDLCPU, 0}, tensor.device) && (tensor.data || isEmpty());
}

llvm::Error Operand::checkDense() const {
  for (size_t dim = 0; dim < spec.shape.size(); ++dim)
    if (hasStride(dim) && getStride(dim) != getDenseStride(dim))
      return refuse("must be dense, but dimension {0} has the stride {1} "
                    "instead of {2}",
                    dim, getStride(dim), getDenseStride(dim));
  return llvm::Error::success();
}

int64_t Operand::getDenseStride(size_t dim) const {
  return llvm::product_of(getShape().drop_front(dim + 1));
}

int64_t Operand::getStride(size_t dim) const {
  if (!hasStride(dim))
    return dim + 1 == spec.shape.size() ? 1 : 0;
  return tensor.strides ? tensor.strides[dim] : getDenseStride(dim);
}

ByteRange Operand::getRange() const {
  if (isEmpty())
    return {getAddress(), getAddress()};
  ByteRange range{getAddress(), getAddress() + getElementBytes()};
  for (auto [dim, size] : llvm::enumerate(getShape())) {
    int64_t reach = (size - 1) * getStride(dim) * getElementBytes();
    (reach < 0 ? range.begin : range.end) += reach;
  }
  return range;
}

bool Operand::hasAlignedRows(int64_t bytes) const {
  if (isEmpty())
    return true;
  for (size_t dim = 0, rank = spec.shape.size(); dim < rank; ++dim)
    if (dim + 1 == rank ? getStride(dim) != 1
                        : getStride(dim) * getElementBytes() % bytes != 0)
      return false;
  return getAddress() % bytes == 0;
}
