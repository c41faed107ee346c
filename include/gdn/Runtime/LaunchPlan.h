// The host side of a program as plain data: what it takes and gives, how its
// sizes follow from those of its inputs, and which kernels it launches.

#ifndef GDN_RUNTIME_LAUNCHPLAN_H
#define GDN_RUNTIME_LAUNCHPLAN_H

#include "gdn/Jit.h"

namespace llvm {
class raw_ostream;
} // namespace llvm

namespace gdn::plan {

/// A 64-bit integer known at run time: the index of the step that computes it.
using ValueId = uint32_t;

enum class Opcode : uint8_t {
  Constant, ///< `lhs` itself.
  Size,     ///< Of dimension `rhs` of input `lhs`.
  Stride,   ///< The same, in elements.
  Scalar,   ///< The bits of the f32 input `lhs`.
  Check,    ///< Gives nothing, and fails unless requirement `lhs` holds.
  // The rest take two earlier values, and mean what they do in `arith`.
  Add,
  Sub,
  Mul,
  DivS,
  DivU,
  CeilDivS,
  CeilDivU,
  RemS,
  Min,
  Max,
};

struct Step {
  auto operator<=>(const Step &) const = default;

  Opcode opcode = Opcode::Constant;
  int64_t lhs = 0, rhs = 0;
};

/// Applies an arithmetic opcode. Fails on overflow and on division by zero.
std::optional<int64_t> apply(Opcode opcode, int64_t lhs, int64_t rhs);

enum class Relation : uint8_t { Equal, AtMost, AtLeast };

/// A refusal speaks of `lhs`, so that is the value and `rhs` its bound.
struct Requirement {
  bool holds(int64_t left, int64_t right) const {
    return left == right ||
           relation == (left < right ? Relation::AtMost : Relation::AtLeast);
  }

  Relation relation = Relation::Equal;
  ValueId lhs = 0, rhs = 0;
  /// It applies only if this is positive.
  ValueId condition = 0;
  std::string message;
};

struct Input {
  TensorSpec spec;
  /// In elements, or kDynamicStride.
  std::vector<int64_t> strides;
  /// The kernels count on a last stride of 1, and on the address and the other
  /// strides being multiples of this many bytes. Zero if they count on neither.
  int64_t alignment = 0;
};

inline constexpr int64_t kDynamicStride = INT64_MIN;

struct Result {
  TensorSpec spec;
  std::vector<ValueId> sizes;
};

/// A part of the caller's workspace. Both are in bytes.
struct Temporary {
  ValueId offset = 0, bytes = 0;
};

enum class Base : uint8_t { None, Input, Result, Temporary };

/// One 8-byte argument of a kernel: `value`, plus the address of a buffer.
struct Slot {
  Base base = Base::None;
  uint32_t index = 0;
  ValueId value = 0;
};

struct Launch {
  /// An index into Binary::kernels.
  uint32_t kernel = 0;
  /// The product of the grid's extents.
  ValueId programs = 0;
  /// As tile.kernel lays them out, the grid's extents included.
  std::vector<Slot> slots;
};

/// Each stands for the `tile.require_` op of its name.
enum class Rule : uint8_t { Boundaries, Slots, Nonnegative, Spans };

/// A rule for the entries of a view of an input.
struct Contents {
  bool operator==(const Contents &) const = default;

  Rule rule = Rule::Boundaries;
  uint32_t input = 0;
  /// `offset` and the strides are in elements.
  ValueId offset = 0, count = 0, stride = 0, limit = 0;
  /// From the start of a span to its end.
  ValueId columnStride = 0;
};

/// `tile.require_positions`.
struct Reach {
  Contents positions, slots;
  /// The input that holds the records.
  uint32_t records = 0;
  int32_t stamp = 0;
};

} // namespace gdn::plan

namespace gdn {

struct LaunchPlan {
  void print(llvm::raw_ostream &os) const;

  std::string name;
  std::vector<plan::Input> inputs;
  std::vector<plan::Result> results;
  /// All of them run, in order, before the first launch.
  std::vector<plan::Step> steps;
  std::vector<plan::Requirement> requirements;
  std::vector<plan::Contents> contents;
  std::vector<plan::Reach> reaches;
  std::vector<plan::Temporary> temporaries;
  plan::ValueId workspaceBytes = 0;
  std::vector<plan::Launch> launches;
};

} // namespace gdn

#endif // GDN_RUNTIME_LAUNCHPLAN_H
