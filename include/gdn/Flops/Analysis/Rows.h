// Evaluates a function's formulas on rows of documents and images.

#ifndef GDN_FLOPS_ANALYSIS_ROWS_H
#define GDN_FLOPS_ANALYSIS_ROWS_H

#include "gdn/Flops/Analysis.h"

namespace gdn::flops {

/// In pixels.
struct Image {
  bool operator==(const Image &) const = default;

  int64_t height = 0, width = 0;
};

/// What the tower sees of `image`: the layout's square, the image padded to
/// whole tiles, or else each side at the nearest positive multiple of `patch *
/// merge`.
Image fit(Image image, const ImageLayout &layout);

/// The input of one call.
struct Row {
  /// Of the documents, in tokens, those of the images included.
  llvm::ArrayRef<int64_t> lengths;
  llvm::ArrayRef<Image> images;
};

/// Makes the arguments that a row stands for.
class RowBinder {
public:
  explicit RowBinder(const Formulas &formulas);

  /// Refuses a row that is wrong in itself or does not fit the function. The
  /// result lasts until the next call.
  llvm::Expected<llvm::ArrayRef<Argument>> bind(Row row);

  /// Of the latest row.
  int64_t getImageTokens() const { return imageTokens; }

private:
  llvm::Error placeDocuments(llvm::ArrayRef<int64_t> lengths);
  llvm::Error placeImages(llvm::ArrayRef<Image> images);
  llvm::Error placeSpan(int64_t tokens);
  Holds classify(const Input &input) const;
  llvm::Error bindArgument(unsigned position, Row row);
  bool takes(Holds holds) const { return taken >> unsigned(holds) & 1; }

  const Formulas &formulas;
  /// A bit for each value of Holds that some input has.
  unsigned taken = 0;
  /// The inputs that rows change or must fit.
  std::vector<unsigned> varying;
  std::vector<Argument> arguments;
  std::vector<int64_t> documentEdges, tileEdges, spans;
  int64_t imageTokens = 0;
  bool equalLengths = false;
};

/// Adds up the model FLOPs of any number of rows.
class RowCounter {
public:
  /// `formulas` must outlive it.
  explicit RowCounter(const Formulas &formulas);

  /// Adds `times` equal rows. Fails, and adds nothing, if the binder refuses
  /// the row or if a count is unknown, which names the op or the bound.
  llvm::Error add(Row row, int64_t times = 1);

  /// In the order of the IR. They add up to the whole.
  std::vector<Part<Count>> getParts() const;
  /// Of all rows.
  int64_t getImageTokens() const { return imageTokens; }

private:
  /// The parts share a few products of atoms, so only those are evaluated for
  /// each row, and the coefficients come in at the end.
  struct Product {
    Formula formula;
    Count latest, total;
  };

  Count getTotal(const Formula &formula) const;

  const Formulas &formulas;
  RowBinder binder;
  Evaluator evaluator;
  std::vector<Product> products;
  int64_t imageTokens = 0;
};

} // namespace gdn::flops

#endif // GDN_FLOPS_ANALYSIS_ROWS_H
