// A strided window on a HostTensor, read and written as doubles.

#ifndef GDN_LIB_REFERENCE_VIEW_H
#define GDN_LIB_REFERENCE_VIEW_H

#include "gdn/Tensors/HostTensor.h"

#include "llvm/ADT/STLFunctionalExtras.h"

#include <vector>

namespace gdn::reference {

using Vector = std::vector<double>;

class View {
public:
  /// All of `storage`. Reading rounds to `element`.
  View(HostTensor &storage, Element element);
  /// A view with nothing behind it, which cannot be read or written.
  static View withoutStorage(llvm::ArrayRef<int64_t> shape);

  llvm::ArrayRef<int64_t> getShape() const { return shape; }
  int64_t getSize(unsigned axis) const { return shape[axis]; }
  bool isEmpty() const { return llvm::is_contained(shape, 0); }
  HostTensor *getStorage() const { return storage; }

  /// Fixes the first axis.
  View operator[](int64_t index) const;
  /// Swaps the last two axes.
  View transposed() const;
  /// The range must be in bounds.
  View slice(unsigned axis, int64_t start, int64_t size, int64_t step) const;
  /// The same elements in the same order, if strides can express that.
  std::optional<View> reshaped(llvm::ArrayRef<int64_t> newShape) const;

  /// All elements, in row-major order.
  Vector read() const;
  void write(llvm::ArrayRef<double> values) const;
  /// Adds to what the storage holds, without rounding it first.
  void add(llvm::ArrayRef<double> values) const;
  /// All elements, without rounding, into a dense tensor of as many elements.
  void copyTo(HostTensor &dense) const;

  Element getElement() const { return element; }

private:
  View() = default;
  void forEachPosition(llvm::function_ref<void(int64_t)> visit, unsigned axis,
                       int64_t position) const;

  HostTensor *storage = nullptr;
  Element element = Element::F64;
  int64_t offset = 0;
  Extents shape, strides;
};

} // namespace gdn::reference

#endif // GDN_LIB_REFERENCE_VIEW_H
