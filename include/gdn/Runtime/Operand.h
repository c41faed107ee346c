// One of the caller's tensors, and the checks that need no other.

#ifndef GDN_RUNTIME_OPERAND_H
#define GDN_RUNTIME_OPERAND_H

#include "gdn/Runtime/Failure.h"

#include "llvm/ADT/ArrayRef.h"

#include <bit>
#include <cstring>

namespace gdn {

/// The addresses from `begin` up to but not including `end`.
struct ByteRange {
  size_t size() const { return end - begin; }
  bool overlaps(ByteRange other) const {
    return std::max(begin, other.begin) < std::min(end, other.end);
  }

  uintptr_t begin = 0, end = 0;
};

class Operand {
public:
  /// `role` is "input" or "result".
  Operand(const char *role, const TensorSpec &spec, const DLTensor &tensor)
      : role(role), spec(spec), tensor(tensor) {}

  /// Checks the element type, rank and sizes, and that every offset fits in 64
  /// bits. Everything below counts on it.
  llvm::Error checkType() const;
  /// Checks the device, and that the data exists and is aligned.
  llvm::Error checkData(DLDevice device, size_t alignment) const;
  llvm::Error checkDense() const;

  llvm::ArrayRef<int64_t> getShape() const {
    return {tensor.shape, static_cast<size_t>(tensor.ndim)};
  }
  int64_t getElementBytes() const { return tensor.dtype.bits / 8; }
  bool isEmpty() const { return llvm::is_contained(getShape(), 0); }

  /// A stride that never separates two elements means nothing, and frameworks
  /// leave any number there.
  bool hasStride(size_t dim) const {
    return tensor.shape[dim] > 1 && !isEmpty();
  }
  /// In elements. Where `hasStride` fails, one that suits any alignment.
  int64_t getStride(size_t dim) const;

  uintptr_t getAddress() const {
    return reinterpret_cast<uintptr_t>(tensor.data) + tensor.byte_offset;
  }
  /// From the lowest element to the highest, with all gaps between.
  ByteRange getRange() const;

  // These three look at elements and not at gaps. They err towards yes only for
  // strides so tangled that a short search does not settle the matter.

  bool touches(ByteRange range) const;
  bool overlaps(const Operand &other) const;
  bool overlapsItself() const;

  /// Whether the last stride is 1, and the address and all other strides are
  /// multiples of `bytes`.
  bool hasAlignedRows(int64_t bytes) const;

  /// Whether its elements, if it has any, lie in host memory.
  bool isReadable() const;
  template <typename T>
  T readAt(int64_t byte) const {
    T value;
    std::memcpy(&value, std::bit_cast<const char *>(getAddress()) + byte,
                sizeof(T));
    return value;
  }
  /// `offset` is in elements, which must be of the size of `T`.
  template <typename T>
  T read(int64_t offset) const {
    return readAt<T>(offset * int64_t(sizeof(T)));
  }
  int64_t readInteger(int64_t offset) const {
    return spec.dtype == DType::I64 ? read<int64_t>(offset)
                                    : read<int32_t>(offset);
  }

  /// As in "input 'x'".
  std::string getLabel() const;

  /// An ErrorKind::InvalidArgument whose message starts with the label.
  template <typename... Args>
  llvm::Error refuse(const char *format, Args &&...args) const {
    return makeFailure(
        ErrorKind::InvalidArgument, "{0} {1}", getLabel(),
        llvm::formatv(format, std::forward<Args>(args)...).str());
  }

private:
  int64_t getDenseStride(size_t dim) const;
  bool offsetsFit() const;

  const char *role;
  const TensorSpec &spec;
  const DLTensor &tensor;
};

/// As in "[1, ?, 128]".
std::string spellShape(llvm::ArrayRef<int64_t> shape);

} // namespace gdn

#endif // GDN_RUNTIME_OPERAND_H
