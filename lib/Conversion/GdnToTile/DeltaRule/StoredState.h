// States in memory. Kernels hold them as f32 [V, K], however they lie there.

#ifndef GDN_CONVERSION_GDNTOTILE_DELTARULE_STOREDSTATE_H
#define GDN_CONVERSION_GDNTOTILE_DELTARULE_STOREDSTATE_H

#include "Builder/Tile.h"

namespace gdn::build {

/// One matrix in a buffer of them. An absent one is zero, and is not stored.
struct StoredMatrix {
  Tile load(const Range &rows, const Range &columns) const {
    Builder &builder = place.front().getBuilder();
    if (!memory)
      return filled(builder, {rows.size, columns.size}, builder.getF32Type(),
                    0.0);
    return turn(build::load(memory, locate(rows, columns))).toF32();
  }
  void store(Tile matrix, const Range &rows, const Range &columns) const {
    if (memory)
      build::store(turn(matrix), memory, locate(rows, columns));
  }

  Memory memory;
  /// All subscripts but the last two.
  llvm::SmallVector<Index, 3> place;
  bool transposed;

private:
  Tile turn(Tile matrix) const { return transposed ? matrix.t() : matrix; }
  llvm::SmallVector<Subscript, 5> locate(const Range &rows,
                                         const Range &columns) const {
    llvm::SmallVector<Subscript, 5> subscripts(place.begin(), place.end());
    subscripts.append(
        {transposed ? columns : rows, transposed ? rows : columns});
    return subscripts;
  }
};

/// How the states of an op lie in their buffers.
class StateLayout {
public:
  explicit StateLayout(auto op) : transposed(!op.getStateVFirst()) {}

  StoredMatrix locate(Memory memory, llvm::ArrayRef<Index> place) const {
    return {memory, llvm::to_vector<3>(place), transposed};
  }
  /// The last two sizes of a buffer of [rows, columns] matrices.
  std::pair<int64_t, int64_t> getSizes(int64_t rows, int64_t columns) const {
    return transposed ? std::pair(columns, rows) : std::pair(rows, columns);
  }
  /// Whether a kernel must be mirrored to work on the states as they lie.
  bool needsMirror() const { return transposed; }

private:
  bool transposed;
};

} // namespace gdn::build

#endif // GDN_CONVERSION_GDNTOTILE_DELTARULE_STOREDSTATE_H
