// Sums over all the chunks of a call, such as the gradient of a parameter. Each
// chunk gives an f32 leaf. ExactSum.cpp adds them for `det`, and AtomicSum.cpp
// for `nondet`.

#ifndef GDN_CONVERSION_GDNTOTILE_SUMS_CHUNKSUM_H
#define GDN_CONVERSION_GDNTOTILE_SUMS_CHUNKSUM_H

#include "Batch/Sequences.h"

namespace gdn::build {

class ChunkSum {
public:
  /// In a kernel: the leaves of `chunk` for one slice of `size` columns, with
  /// the bits that were added, in the order of the results and their terms.
  using LeafSource =
      std::function<Tiles(const Chunk &, Index slice, int64_t size)>;

  struct Request {
    Host &host;
    const Sequences &sequences;
    Operator op;
    /// What the names of the kernels start with.
    llvm::StringRef name;
    /// The tokens of a leaf.
    int64_t chunkSize;
    /// The buffers of the totals, each [C] or [C, n] with one C. One of i64
    /// gets limbs, along a first dimension more. Absent ones are left out.
    Tiles results;
    /// Without it, every leaf is kept.
    LeafSource findAgain = nullptr;
  };

  /// On the host, before the leaves are made. Null if all results are absent.
  static std::unique_ptr<ChunkSum> create(Request request);
  virtual ~ChunkSum() = default;

  /// In a kernel of the op's mode: the share of `chunk` in `result[columns]`,
  /// or in `result[columns, term]`. Every chunk of a sequence must add each of
  /// its leaves once, and the padding none.
  void addLeaf(const Chunk &chunk, Tile leaf, Memory result,
               const Range &columns, int64_t term = 0) const;

  /// On the host, after the leaves: launches the kernels that fill the results.
  virtual void finish() const = 0;

protected:
  explicit ChunkSum(const Request &request);

  virtual void addToRow(const Chunk &chunk, Tile leaf, int64_t row,
                        const Range &columns) const = 0;

  int64_t getSliceCount() const;
  /// Launches `body` on each slice of each row, `copies` times along axis 2.
  void launchOverRows(llvm::StringRef suffix,
                      llvm::function_ref<void(Index row, const Range &)> body,
                      const Operand &copies = 1) const;
  /// A slice of zeros, or of NaN if the boundaries were bad.
  Tile getEmptyTotals() const;
  /// Stores to the result that has `row`, in the form that it takes.
  void storeTotals(Index row, const Range &columns,
                   llvm::function_ref<Tile(mlir::Type element)> getRounded,
                   llvm::function_ref<Tiles()> getLimbs) const;

  Host &host;
  const Sequences &sequences;
  int64_t chunkSize;
  /// A row holds one total for each column; a [C, n] result takes n rows.
  int64_t rowCount = 0, columnCount;

private:
  static std::unique_ptr<ChunkSum> createExact(const Request &request);
  static std::unique_ptr<ChunkSum> createAtomic(const Request &request);

  int64_t getFirstRow(Memory result) const;

  std::string name;
  Mode mode;
  Tiles results;
  int64_t sliceSize;
};

} // namespace gdn::build

#endif // GDN_CONVERSION_GDNTOTILE_SUMS_CHUNKSUM_H
