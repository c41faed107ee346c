// What memref's view ops do to offsets, sizes and strides.

#include "View.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace gdn::plan;
using llvm::formatv;

void View::makeDense(Expressions &exprs) {
  offset = exprs.constant(0);
  strides.assign(sizes.size(), exprs.constant(1));
  for (size_t dim = sizes.size(); dim > 1; --dim)
    strides[dim - 2] = exprs.mul(strides[dim - 1], sizes[dim - 1]);
}

ValueId View::hasStride(Expressions &exprs, size_t dim) const {
  Values conditions = sizes;
  conditions[dim] = exprs.sub(sizes[dim], exprs.constant(1));
  return exprs.allPositive(conditions);
}

View View::slice(Expressions &exprs, const Values &offsets,
                 const Values &counts, const Values &steps,
                 const llvm::SmallBitVector &dropped) const {
  View result = withoutDimensions();
  ValueId one = exprs.constant(1);
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    std::string subject =
        formatv("a slice of {0} along dimension {1} ", label, dim);
    exprs.requireNotNegative(counts[dim], subject + "has a negative size");

    ValueId first = offsets[dim];
    ValueId last =
        exprs.add(first, exprs.mul(exprs.sub(counts[dim], one), steps[dim]));
    bool ascends = exprs.getConstant(steps[dim]).value_or(-1) >= 0;
    ValueId begin = ascends ? first : exprs.min(first, last);
    ValueId end =
        steps[dim] == one
            ? exprs.add(first, counts[dim])
            : exprs.add(ascends ? last
                                : exprs.compute(Opcode::Max, first, last),
                        one);
    exprs.requireNotNegative(begin, subject + "starts too early", counts[dim]);
    exprs.require(end, Relation::AtMost, sizes[dim], subject + "ends too late",
                  counts[dim]);

    result.offset = exprs.add(result.offset, exprs.mul(first, strides[dim]));
    if (dropped.test(dim))
      continue;
    result.sizes.push_back(counts[dim]);
    result.strides.push_back(exprs.mul(strides[dim], steps[dim]));
  }
  return result;
}

View View::expand(Expressions &exprs, ArrayRef<ReassociationIndices> groups,
                  const Values &newSizes) const {
  View result = withoutDimensions();
  result.sizes = newSizes;
  result.strides.assign(newSizes.size(), exprs.constant(1));
  for (auto [dim, group] : enumerate(groups)) {
    std::string subject = formatv("dimension {0} of {1} ", dim, label);
    ValueId count = exprs.constant(1);
    for (int64_t part : reverse(group)) {
      exprs.requireNotNegative(newSizes[part],
                               subject + "is split into a negative size");
      result.strides[part] = exprs.mul(strides[dim], count);
      count = exprs.mul(count, newSizes[part]);
    }
    exprs.require(sizes[dim], Relation::Equal, count,
                  subject + "must be the product of the sizes that it is "
                            "split into");
  }
  // A memref of rank 0 has no groups.
  if (groups.empty())
    exprs.require(exprs.product(newSizes), Relation::Equal, exprs.constant(1),
                  label + " must expand to one element");
  return result;
}

View View::collapse(Expressions &exprs,
                    ArrayRef<ReassociationIndices> groups) const {
  View result = withoutDimensions();
  ValueId zero = exprs.constant(0), one = exprs.constant(1);
  for (const ReassociationIndices &group : groups) {
    ValueId size = sizes[group.back()], stride = strides[group.back()];
    for (int64_t dim : drop_begin(reverse(group))) {
      ValueId dense = exprs.mul(stride, size);
      if (strides[dim] != dense) {
        // While the inner dimensions hold one element, their stride means
        // nothing and the outer one takes over.
        ValueId hasInner = exprs.min(
            exprs.compute(Opcode::Max, exprs.sub(size, one), zero), one);
        exprs.require(
            strides[dim], Relation::Equal, dense,
            formatv("{0} is reshaped in place, so the stride of dimension {1} "
                    "must span the dimensions that it is merged with",
                    label, dim),
            exprs.allPositive({hasInner, hasStride(exprs, dim)}));
        stride = exprs.add(exprs.mul(stride, hasInner),
                           exprs.mul(strides[dim], exprs.sub(one, hasInner)));
      }
      size = exprs.mul(size, sizes[dim]);
    }
    result.sizes.push_back(size);
    result.strides.push_back(stride);
  }
  if (groups.empty())
    exprs.require(exprs.product(sizes), Relation::Equal, one,
                  label + " must hold one element");
  return result;
}

View View::transpose(AffineMap permutation) const {
  View result = withoutDimensions();
  result.sizes = applyPermutationMap<ValueId>(permutation, sizes);
  result.strides = applyPermutationMap<ValueId>(permutation, strides);
  return result;
}

View View::field(Expressions &exprs, MemRefType type, int64_t begin,
                 int64_t end) const {
  exprs.require(sizes[1], Relation::AtLeast, exprs.constant(end),
                "the rows of " + label + " are too short for a field");
  View result = withoutDimensions();
  result.sizes = {sizes[0]};
  for (int64_t size : type.getShape().drop_front())
    result.sizes.push_back(exprs.constant(size));
  result.makeDense(exprs);
  int64_t element = type.getElementTypeBitWidth() / 8;
  result.offset = exprs.constant(begin / element);
  result.strides[0] =
      exprs.compute(Opcode::DivS, strides[0], exprs.constant(element));
  return result;
}

void View::conform(Expressions &exprs, MemRefType type) {
  for (auto [dim, size] : enumerate(type.getShape())) {
    if (ShapedType::isDynamic(size))
      continue;
    exprs.require(sizes[dim], Relation::Equal, exprs.constant(size),
                  formatv("dimension {0} of a view of {1} must have the size "
                          "that its type gives it",
                          dim, label));
    sizes[dim] = exprs.constant(size);
  }
  SmallVector<int64_t> fixedStrides = type.getStridesAndOffset().first;
  for (auto [dim, stride] : enumerate(fixedStrides)) {
    if (ShapedType::isDynamic(stride) || strides[dim] == exprs.constant(stride))
      continue;
    exprs.require(strides[dim], Relation::Equal, exprs.constant(stride),
                  formatv("dimension {0} of a view of {1} must have the stride "
                          "that its type gives it",
                          dim, label),
                  hasStride(exprs, dim));
    strides[dim] = exprs.constant(stride);
  }
}
