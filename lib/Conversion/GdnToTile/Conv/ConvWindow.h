// What the convolution, its gradient and its update have in common. They share
// one filter, and so agree on every bit of its sums.

#ifndef GDN_CONVERSION_GDNTOTILE_CONV_CONVWINDOW_H
#define GDN_CONVERSION_GDNTOTILE_CONV_CONVWINDOW_H

#include "Batch/Sequences.h"

namespace gdn::build {

/// A token of a chunk, as the first of its iteration and a constant: all tokens
/// of an iteration then share their 64-bit arithmetic.
struct ConvToken {
  Index first;
  int64_t offset;

  Index get() const { return first + offset; }
  Scalar isBefore(Index end) const { return offset < end - first; }
};

/// The weights of some channels. A window is one f32 row of these channels for
/// each tap, oldest first.
class ConvFilter {
public:
  /// In a kernel. `weight` is [D, W], and `bias` [D] or absent.
  ConvFilter(Memory weight, Memory bias, const Range &channels);

  /// bias + sum over w of taps[w] * window[w], added in that order.
  Tile getSum(llvm::ArrayRef<Tile> window) const;
  /// The sum, and the activation.
  Tile apply(llvm::ArrayRef<Tile> window, bool withSilu) const;
  /// The taps in reverse and no bias: from the gradients of a token's own sum
  /// and of the next ones, it gives that of the token.
  ConvFilter getTransposed() const;

private:
  Tiles taps;
  Tile bias;
};

/// Slides an op's filter along its input, one slice of channels in a program.
class ConvWindow {
public:
  /// Loads the token at a negative position in the program's sequence. For any
  /// other position, none of `channels` is valid.
  using Past = llvm::function_ref<Tile(Index position, const Range &channels)>;

  ConvWindow(Host &host, ConvOperator op)
      : ConvWindow(host, op, op.getScheduleAttr().getSlice()) {}
  ConvWindow(Host &host, ConvOperator op, int64_t sliceSize)
      : host(host), op(op), sliceSize(sliceSize) {}

  int64_t getSliceSize() const { return sliceSize; }

  // On the host.

  int64_t getSliceCount() const;
  KernelOptions getOptions(llvm::StringRef name) const;

  // In a kernel. Without `past`, the tokens before a sequence come from the
  // op's initial state, or are zeros.

  /// The channels of a slice; none of them is valid unless `wanted` holds.
  Range getChannels(Index slice, Scalar wanted = {}) const;
  /// Where the token at `position` in a sequence is, in any [B, T, D] tensor.
  llvm::SmallVector<Subscript, 3> getRow(const Sequence &sequence,
                                         Index position, Index slice,
                                         Scalar wanted = {}) const;
  ConvFilter loadFilter(Index slice) const;
  /// The token at `position` in a sequence, which may be negative.
  Tile loadHistory(const Sequence &sequence, Index position, Index slice,
                   Past past = nullptr) const;
  /// The W - 1 tokens before `position`, oldest first.
  Tiles loadBefore(const Sequence &sequence, Index position, Index slice,
                   Past past = nullptr) const;

  /// Carries `initial` through `step` for `count` tokens, and perhaps a few
  /// more. `step` gets the rows that `fetch` has loaded for its token.
  Tiles
  slide(Index count, llvm::ArrayRef<Tile> initial,
        llvm::function_ref<Tiles(ConvToken)> fetch,
        llvm::function_ref<Tiles(ConvToken, Tiles rows, Tiles)> step) const;
  /// Writes a chunk's rows of `output`, given the tokens `before` it, and reads
  /// each row of the input once.
  void convolve(const Chunk &chunk, Index slice, llvm::ArrayRef<Tile> before,
                Memory output) const;
  void fill(const Chunk &chunk, Index slice, Memory output, Scalar value) const;

private:
  Host &host;
  /// MLIR's getters are not const.
  mutable ConvOperator op;
  int64_t sliceSize;
};

} // namespace gdn::build

#endif // GDN_CONVERSION_GDNTOTILE_CONV_CONVWINDOW_H
