// Sums over all the chunks of a call, such as the gradient of a parameter.
//
// Each chunk gives an f32 leaf. The leaves are added as integers, with no
// rounding, so a total depends on the set of sequences alone: not on their
// order, nor on how they are batched or packed.

#ifndef GDN_CONVERSION_GDNTOTILE_EXACTSUM_H
#define GDN_CONVERSION_GDNTOTILE_EXACTSUM_H

#include "Sequences.h"

namespace gdn::build {

class ExactSum {
public:
  /// On the host. `results` are the buffers of the totals, each [C] or [C, n]
  /// with one C and any float type. Absent ones are left out, and if all are
  /// absent nothing is built. A leaf belongs to a chunk of `chunkSize` tokens.
  ExactSum(Host &host, const Sequences &sequences, ScheduleKind kind,
           int64_t chunkSize, llvm::ArrayRef<Memory> results);

  /// In a kernel: the share of `chunk` in `result[columns]`, or in
  /// `result[columns, term]`. Every chunk of a sequence must store each of its
  /// leaves once. The padding need not, since its leaves are never read.
  void storeLeaf(const Chunk &chunk, Tile leaf, Memory result,
                 const Range &columns, int64_t term = 0) const;

  /// On the host, after the leaves are stored: launches the kernels that fill
  /// the results, whose names start with `name`.
  void finish(llvm::StringRef name) const;

  // The two halves of `finish`.

  /// Gives the totals as i64 limbs, in a shape that the call's sizes do not
  /// change. The limbs of several calls may be added element by element, up to
  /// 2^31 leaves in all.
  Memory addLeaves(llvm::StringRef name) const;
  /// Rounds each total once, to nearest even. It is NaN if a leaf was, if there
  /// were infinities of both signs, or if the boundaries were bad.
  void roundLimbs(llvm::StringRef name, Memory limbs) const;

private:
  int64_t getFirstRow(Memory result) const;
  /// The columns of a program whose id on axis 0 is the number of a slice.
  Range getColumns() const;

  Host &host;
  const Sequences &sequences;
  int64_t chunkSize;
  llvm::SmallVector<Memory> results;
  /// A row holds one leaf for each column; a [C, n] result takes n rows.
  int64_t rowCount = 0, columnCount = 0;
  /// A program takes a slice of one row's columns, in one part of the slots.
  int64_t sliceSize = 0, sliceCount = 0, partCount = 1;
  /// [slots, rows, columns] f32.
  Memory leaves;
};

} // namespace gdn::build

#endif // GDN_CONVERSION_GDNTOTILE_EXACTSUM_H
