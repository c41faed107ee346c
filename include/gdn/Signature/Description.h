// A program of one gdn op, for any batch size, length and number of sequences.

#ifndef GDN_SIGNATURE_DESCRIPTION_H
#define GDN_SIGNATURE_DESCRIPTION_H

#include "gdn/Jit.h"
#include "gdn/Signature/Signature.h"

namespace gdn::signature {

/// It is its own key, so a warm call finds its program without making or
/// hashing any text. The op's verifier judges it.
class GDN_API Description {
public:
  /// It starts with the fields that are not optional.
  Description(const Signature &op, bool deterministic, int64_t segment = 0);

  /// Gives or takes away a field. A tensor whose type is `like` another's takes
  /// that one. A result that the op always gives is then only not returned.
  void set(const Field &field, std::optional<DType> type);
  Description &with(Name field, std::optional<DType> type);
  /// For a field that has no choice of type, such as a flag.
  Description &with(Name field, bool isGiven);
  Description &with(const std::optional<Tiling> &tiling);
  Description &withConstant(Name field, std::optional<float> value);
  Description &withCount(Name field, int64_t value);
  bool has(Name field) const;

  /// Zero until it is set.
  int64_t &size(Dim dim) { return sizes[dim.number]; }
  int64_t &size(Name dim);

  /// Whether the fields have their `optionalDims`.
  bool hasOptionalDims = false;

  std::string toIR() const;
  auto operator<=>(const Description &) const = default;

private:
  size_t getIndex(const Field &field) const {
    return &field - op->fields.begin();
  }
  const Field &getField(Name name) const;
  DType getElement(const Field &field) const;
  std::string getType(const Field &field) const;

  const Signature *op;
  bool deterministic;
  int64_t segment;
  std::array<std::optional<DType>, kMaxFields> types;
  std::array<int64_t, kMaxDims> sizes = {};
  /// As bits, which have an order even for a NaN.
  std::array<uint32_t, kMaxFields> constants = {};
  std::string schedule;
};

GDN_API Program compile(const Jit &jit, const Description &description,
                        const CompileOptions &options);
/// For `gdn.extend_delta_rule`. It compiles nothing.
GDN_API size_t getSlotBytes(const Jit &jit, const Description &description,
                            const CompileOptions &options);

} // namespace gdn::signature

#endif // GDN_SIGNATURE_DESCRIPTION_H
