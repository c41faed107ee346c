#include "View.h"

#include "llvm/ADT/STLExtras.h"

using namespace llvm;
using namespace gdn;
using namespace gdn::reference;

static Extents getDenseStrides(ArrayRef<int64_t> shape) {
  Extents strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;)
    strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

View::View(HostTensor &storage, Element element)
    : storage(&storage), element(element), shape(storage.getShape()),
      strides(getDenseStrides(shape)) {}

View View::withoutStorage(ArrayRef<int64_t> shape) {
  View view;
  view.shape.assign(shape);
  view.strides.assign(shape.size(), 0);
  return view;
}

View View::operator[](int64_t index) const {
  assert(index >= 0 && index < shape.front());
  View view = *this;
  view.offset += index * strides.front();
  view.shape.erase(view.shape.begin());
  view.strides.erase(view.strides.begin());
  return view;
}

View View::transposed() const {
  View view = *this;
  std::swap(view.shape.end()[-2], view.shape.end()[-1]);
  std::swap(view.strides.end()[-2], view.strides.end()[-1]);
  return view;
}

View View::slice(unsigned axis, int64_t start, int64_t size,
                 int64_t step) const {
  View view = *this;
  view.offset += start * strides[axis];
  view.shape[axis] = size;
  view.strides[axis] *= step;
  return view;
}

std::optional<View> View::reshaped(ArrayRef<int64_t> newShape) const {
  View view = *this;
  view.shape.assign(newShape);
  view.strides.assign(newShape.size(), 0);
  if (isEmpty())
    return view;

  // From the last axis on, cut each new axis out of a run of `left` evenly
  // spaced elements, which takes in the next old axis whenever it is too short.
  size_t next = shape.size();
  int64_t left = 1, stride = 0;
  for (size_t axis = newShape.size(); axis-- > 0;) {
    while (left % newShape[axis] != 0) {
      --next;
      if (left == 1)
        stride = strides[next];
      else if (shape[next] != 1 && strides[next] != left * stride)
        return std::nullopt;
      left *= shape[next];
    }
    view.strides[axis] = stride;
    stride *= newShape[axis];
    left /= newShape[axis];
  }
  return view;
}

void View::forEachPosition(function_ref<void(int64_t)> visit, unsigned axis,
                           int64_t position) const {
  // Outer axes may be huge if an inner one is empty.
  if (axis == 0 && isEmpty())
    return;
  if (axis == shape.size())
    return visit(position);
  for (int64_t i = 0; i < shape[axis]; ++i)
    forEachPosition(visit, axis + 1, position + i * strides[axis]);
}

Vector View::read() const {
  Vector values;
  values.reserve(product_of(shape));
  forEachPosition(
      [&](int64_t at) { values.push_back(roundTo(element, storage->get(at))); },
      0, offset);
  return values;
}

void View::write(ArrayRef<double> values) const {
  assert(static_cast<int64_t>(values.size()) == product_of(shape));
  const double *next = values.data();
  forEachPosition([&](int64_t at) { storage->set(at, *next++); }, 0, offset);
}

void View::add(ArrayRef<double> values) const {
  assert(static_cast<int64_t>(values.size()) == product_of(shape));
  const double *next = values.data();
  forEachPosition(
      [&](int64_t at) { storage->set(at, storage->get(at) + *next++); }, 0,
      offset);
}

void View::copyTo(HostTensor &dense) const {
  int64_t next = 0;
  forEachPosition([&](int64_t at) { dense.set(next++, storage->get(at)); }, 0,
                  offset);
}
