#include "gdn/Signature/Signature.h"

#include "llvm/Support/ErrorHandling.h"

#include <algorithm>

namespace gdn::signature {

static constexpr Signature kSignatures[] = {
#define GET_SIGNATURES
#include "gdn/Dialect/Gdn/IR/GdnSignatures.inc"
};

static_assert(std::ranges::all_of(kSignatures, [](const Signature &op) {
  for (const Field &field : op.fields)
    for (Dim dim : field.dims)
      if (dim.number >= kMaxDims)
        return false;
  return op.fields.size() <= kMaxFields;
}));

std::span<const Signature> getAll() { return kSignatures; }

const Signature &get(Name name) {
  for (const Signature &op : kSignatures)
    if (op.name == name)
      return op;
  llvm_unreachable("not the name of a gdn op");
}

} // namespace gdn::signature
