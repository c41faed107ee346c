// Whether strided tensors share memory. Each question becomes this one: can
// multiples of the strides add up to a number in a given interval?

#include "gdn/Runtime/Operand.h"

#include "llvm/ADT/SmallVector.h"
#include "llvm/Support/MathExtras.h"

using namespace gdn;
using llvm::ArrayRef;

namespace {
/// The reach of one tensor fits in 64 bits, but that of two need not.
using Wide = __int128;

/// Adds from 0 to `last` times `stride` bytes.
struct Axis {
  Wide stride, last;
};
using Axes = llvm::SmallVector<Axis, 8>;

class Search {
public:
  /// Whether `axes`, the widest first, can add up to a number from `low` to
  /// `high`. Where each stride spans the next ones, this takes a few steps.
  bool reaches(ArrayRef<Axis> axes, Wide low, Wide high) {
    Wide span = 0;
    for (Axis axis : axes)
      span += axis.stride * axis.last;
    if (high < 0 || low > span)
      return false;
    if (low <= 0 || high >= span || --stepsLeft < 0)
      return true;
    auto [stride, last] = axes.front();
    Wide lacking = std::max<Wide>(low - (span - stride * last), 0);
    for (Wide count = (lacking + stride - 1) / stride;
         count <= last && count * stride <= high; ++count)
      if (reaches(axes.drop_front(), low - count * stride,
                  high - count * stride))
        return true;
    return false;
  }

private:
  int stepsLeft = 1 << 14;
};
} // namespace

/// Those that separate elements, the widest first.
static Axes getAxes(std::initializer_list<const Operand *> operands) {
  Axes axes;
  for (const Operand *operand : operands)
    for (auto [dim, size] : llvm::enumerate(operand->getShape()))
      if (operand->hasStride(dim))
        axes.push_back({llvm::AbsoluteValue(operand->getStride(dim) *
                                            operand->getElementBytes()),
                        size - 1});
  llvm::sort(axes, [](Axis a, Axis b) { return a.stride > b.stride; });
  return axes;
}

/// Two axes of one stride reach the same sums as a longer one.
static Axes merge(ArrayRef<Axis> axes) {
  Axes merged;
  for (Axis axis : axes) {
    if (!merged.empty() && merged.back().stride == axis.stride)
      merged.back().last += axis.last;
    else if (axis.stride != 0)
      merged.push_back(axis);
  }
  return merged;
}

bool Operand::touches(ByteRange range) const {
  ByteRange whole = getRange();
  return whole.overlaps(range) &&
         Search().reaches(merge(getAxes({this})),
                          Wide(range.begin) - whole.begin - getElementBytes() +
                              1,
                          Wide(range.end) - whole.begin - 1);
}

/// Walks up from this tensor's lowest element and down from the other's
/// highest, and asks whether the two can meet.
bool Operand::overlaps(const Operand &other) const {
  ByteRange ours = getRange(), theirs = other.getRange();
  if (!ours.overlaps(theirs))
    return false;
  Wide distance = Wide(theirs.end) - other.getElementBytes() - ours.begin;
  return Search().reaches(merge(getAxes({this, &other})),
                          distance - getElementBytes() + 1,
                          distance + other.getElementBytes() - 1);
}

/// Two indices of one element first differ in some axis, where one is ahead by
/// 1 to `last`. In each later axis it may be ahead or behind.
bool Operand::overlapsItself() const {
  Axes axes = getAxes({this});
  if (!axes.empty() && axes.back().stride == 0)
    return true;
  Search search;
  Wide behind = 0;
  for (size_t first = axes.size(); first-- > 0;) {
    auto [stride, last] = axes[first];
    axes[first].last = last - 1;
    if (search.reaches(ArrayRef(axes).drop_front(first), behind - stride,
                       behind - stride))
      return true;
    axes[first].last = 2 * last;
    behind += stride * last;
  }
  return false;
}
