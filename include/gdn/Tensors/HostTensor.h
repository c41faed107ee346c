// A dense tensor in host memory, as the tools read, make and write them.

#ifndef GDN_TENSORS_HOSTTENSOR_H
#define GDN_TENSORS_HOSTTENSOR_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <optional>
#include <string>

namespace gdn {

/// No program takes F64: it is for the reference and for files.
enum class Element : uint8_t { BF16, F16, F32, F64, I32, I64, U8 };

/// As MLIR spells it: "bf16", "i32".
llvm::StringRef getName(Element element);
std::optional<Element> parseElement(llvm::StringRef name);
int64_t getByteWidth(Element element);
bool isFloat(Element element);

/// The nearest value that a float type holds. Integer types change nothing.
double roundTo(Element element, double value);

using Extents = llvm::SmallVector<int64_t, 4>;

/// "[1, ?, 128]", with a question mark for each negative size.
std::string describeShape(llvm::ArrayRef<int64_t> shape);

/// The size of a dense tensor, unless a size is negative or it overflows.
std::optional<int64_t> countBytes(llvm::ArrayRef<int64_t> shape,
                                  int64_t elementBytes);

/// Row-major and aligned for any back end.
class HostTensor {
public:
  /// Fails, and does not abort, if the memory is not there.
  static llvm::Expected<HostTensor> zeros(Element element,
                                          llvm::ArrayRef<int64_t> shape);

  Element getElement() const { return element; }
  llvm::ArrayRef<int64_t> getShape() const { return shape; }
  int64_t getNumElements() const { return count; }
  int64_t getNumBytes() const { return count * getByteWidth(element); }
  /// Never null, even when the tensor is empty.
  char *getData() { return data; }
  const char *getData() const { return data; }

  /// "[1, 64, 128] bf16".
  std::string describe() const;

  double get(int64_t index) const;
  /// Rounds to the nearest float. An integer must fit.
  void set(int64_t index, double value);

  /// Floats are rounded. Fails between floats and integers, and on an integer
  /// that does not fit.
  llvm::Expected<HostTensor> convertTo(Element target) const;

private:
  HostTensor() = default;

  struct Free {
    void operator()(void *memory) const { std::free(memory); }
  };

  Element element = Element::F32;
  Extents shape;
  int64_t count = 0;
  std::unique_ptr<void, Free> allocation;
  char *data = nullptr;
};

} // namespace gdn

#endif // GDN_TENSORS_HOSTTENSOR_H
