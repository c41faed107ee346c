// The signatures of the gdn ops, as data that needs neither MLIR nor LLVM.
// gdn-tblgen writes them from the ops' .td files, and Signature.td has the
// meaning of the members that come from there.

#ifndef GDN_SIGNATURE_SIGNATURE_H
#define GDN_SIGNATURE_SIGNATURE_H

#include "gdn/DType.h"

#include <span>
#include <string_view>

namespace gdn::signature {

using Name = std::string_view;
template <typename T>
using List = std::initializer_list<T>;

inline constexpr size_t kMaxFields = 40, kMaxDims = 12;
/// Far above any model, and low enough that products of sizes cannot overflow.
inline constexpr int64_t kMaxStaticSize = 1 << 24;
/// The integers that hold an exact sum; see `gdn.round_limbs`.
inline constexpr int64_t kLimbCount = 11;

enum class Kind : uint8_t {
  Flag,
  /// A float that is compiled in.
  Constant,
  /// So is this integer. Zero is as if it were absent.
  Count,
  Scalar,
  /// It has a gradient.
  Variable,
  /// All tokens share it, so its gradient is a sum, and can be left as limbs.
  Parameter,
  Boundaries,
  /// It is changed in place.
  Pool,
  Integers,
  Gradient,
  Output,
};

struct Dim {
  /// A number is the size itself.
  Name name;
  /// Below kMaxDims, and the same wherever the op has this name.
  unsigned number;
  bool isDynamic;
};

/// An attribute, an operand or a result.
struct Field {
  bool isAttribute() const {
    return kind == Kind::Flag || kind == Kind::Constant || kind == Kind::Count;
  }
  size_t getRank(bool hasOptionalDims) const {
    return dims.size() + (hasOptionalDims ? optionalDims.size() : 0);
  }
  /// Without a flag that swaps them, the last two come as they are listed.
  Dim getDim(size_t axis, bool isSwapped) const {
    size_t rank = dims.size();
    if (axis >= rank)
      return optionalDims.begin()[axis - rank];
    return dims
        .begin()[isSwapped && axis + 2 >= rank ? 2 * rank - 3 - axis : axis];
  }

  Name name, nameInOp;
  Kind kind;
  List<Dim> dims, optionalDims;
  List<DType> types;
  /// Among the op's operands, or its results.
  unsigned position;
  bool isResult, isOptional, isGate, carriesMode;
  /// What the op's syntax has: `name(%value)`, and the value's type.
  bool hasKeyword, showsType;
  /// The field whose element type it has.
  Name like;
  /// For a result of a backward op, the field whose gradient it is.
  Name variable;
  Name swapFlag, rootOf;
};

struct Limit {
  Name dim, base, divisor;
  int64_t least, most;
  std::string_view message;
};

struct Signature {
  /// By its public name. Null if there is none.
  const Field *find(Name wanted) const {
    for (const Field &field : fields)
      if (field.name == wanted)
        return &field;
    return nullptr;
  }

  Name name, backward;
  bool hasMode, hasSegments;
  /// The attributes, and then the inputs and results of a program of this one
  /// op.
  List<Field> fields;
  List<Limit> limits;
};

GDN_API std::span<const Signature> getAll();
/// `name` is an op's, without "gdn.".
const Signature &get(Name name);

} // namespace gdn::signature

#endif // GDN_SIGNATURE_SIGNATURE_H
