// How types, constants and layouts are written in CUDA C++.

#ifndef GDN_CONVERSION_TILEGPUTOEMITC_SPELLING_H
#define GDN_CONVERSION_TILEGPUTOEMITC_SPELLING_H

#include "gdn/Dialect/TileGpu/IR/Layouts.h"

#include "llvm/ADT/StringMap.h"

namespace gdn::tilegpu {

/// A scalar or a shared buffer.
std::string spellType(mlir::Type type);
std::string spellConstant(mlir::TypedAttr scalar);
/// For each register of `matrix`, that of the vector without `axis`.
std::string spellRegistersWithout(TileType matrix, int64_t axis);

/// Layouts are long, so each gets a short name at the top of the file.
class LayoutNames {
public:
  explicit LayoutNames(bool hasStoreMatrix)
      : canStoreMatrices(hasStoreMatrix) {}

  /// From registers to row-major indices.
  std::string getIndices(LayoutAttr layout);
  /// From registers to bytes of `buffer`.
  std::string getOffsets(LayoutAttr layout, SharedType buffer);
  /// From row-major indices to bytes of `buffer`.
  std::string getOffsets(SharedType buffer);
  /// The widest way to move `tile` from or to `buffer`.
  std::string getAccess(TileType tile, SharedType buffer, bool writing);

  /// How much of a thread's part the names from now on share between uses.
  enum class Sharing : uint8_t { All, Little, None };
  Sharing getSharing() const { return sharing; }
  void setSharing(Sharing value) { sharing = value; }

  /// Whether the buffers from now on have constant addresses.
  void setFixedBuffers(bool value) { hasFixedBuffers = value; }

  /// One `using` for each name that has been given out.
  llvm::ArrayRef<std::string> getDeclarations() const { return declarations; }

private:
  std::string getName(llvm::StringRef prefix, const std::string &type);

  std::string spellMap(LayoutAttr layout,
                       llvm::function_ref<int64_t(int64_t)> map) const;

  bool canStoreMatrices, hasFixedBuffers = false;
  Sharing sharing = Sharing::All;
  llvm::StringMap<std::string> names;
  std::vector<std::string> declarations;
};

} // namespace gdn::tilegpu

#endif // GDN_CONVERSION_TILEGPUTOEMITC_SPELLING_H
