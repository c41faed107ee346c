#include "gdn/Flops/Analysis/Rows.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <set>

using namespace llvm;

namespace gdn::flops {

/// With these, sums and products of sizes stay far within 64 bits.
static constexpr int64_t kMaxSide = 1 << 20;
static constexpr int64_t kMaxTokens = int64_t(1) << 60;
/// Of a row. Each takes a boundary in memory.
static constexpr int64_t kMaxTiles = 1 << 22;

template <typename... Values>
static Error refuse(const char *format, const Values &...values) {
  return createStringError(formatv(format, values...).str());
}

Image fit(Image image, const ImageLayout &layout) {
  if (layout.side)
    return {layout.side, layout.side};
  if (layout.tile)
    return {divideCeilSigned(image.height, layout.tile) * layout.tile,
            divideCeilSigned(image.width, layout.tile) * layout.tile};
  int64_t step = layout.patch * layout.merge;
  // Ties go to even, as in the Python of the image processors.
  auto round = [&](int64_t pixels) {
    int64_t steps = pixels / step, twiceLeft = 2 * (pixels % step);
    steps += twiceLeft > step || (twiceLeft == step && steps % 2 == 1);
    return std::max<int64_t>(steps, 1) * step;
  };
  return {round(image.height), round(image.width)};
}

//===----------------------------------------------------------------------===//
// From a row to arguments
//===----------------------------------------------------------------------===//

static bool isDynamic(int64_t size) { return size < 0; }

RowBinder::RowBinder(const Formulas &formulas) : formulas(formulas) {
  for (auto [position, input] : enumerate(formulas.inputs)) {
    arguments.push_back({input.shape});
    taken |= 1 << unsigned(input.holds);
    if (input.holds != Holds::Other || any_of(input.shape, isDynamic))
      varying.push_back(position);
  }
}

Error RowBinder::placeDocuments(ArrayRef<int64_t> lengths) {
  documentEdges.assign(1, 0);
  for (int64_t length : lengths) {
    if (length < 0)
      return refuse("a length cannot be negative, but one is {0}", length);
    if (length > kMaxTokens - documentEdges.back())
      return refuse("the lengths add up to more than {0}", kMaxTokens);
    documentEdges.push_back(documentEdges.back() + length);
  }
  equalLengths = all_equal(lengths);
  return Error::success();
}

/// Where an image lies changes no count, unless it crosses an edge. So each
/// takes the first place that has room.
Error RowBinder::placeSpan(int64_t tokens) {
  int64_t start = spans.empty() ? 0 : spans.back();
  for (auto end = upper_bound(documentEdges, start); end != documentEdges.end();
       start = *end++)
    if (tokens <= *end - start) {
      spans.insert(spans.end(), {start, start + tokens});
      return Error::success();
    }
  return refuse("no document has room left for the {0} tokens of image {1}",
                tokens, spans.size() / 2 + 1);
}

Error RowBinder::placeImages(ArrayRef<Image> images) {
  tileEdges.assign(1, 0);
  spans.clear();
  imageTokens = 0;
  if (!images.empty() && !formulas.imageLayout)
    return refuse("images are given, but the model has no vision tower");

  SmallVector<int64_t> tokensOfEach;
  for (Image image : images) {
    if (std::min(image.height, image.width) < 1 ||
        std::max(image.height, image.width) > kMaxSide)
      return refuse(
          "an image's sides must be from 1 to {0}, but one is {1}x{2}",
          kMaxSide, image.height, image.width);
    const ImageLayout &layout = *formulas.imageLayout;
    Image tile = fit(image, layout);
    int64_t tiles = 1;
    if (layout.tile) {
      tiles = tile.height / layout.tile * (tile.width / layout.tile);
      tiles += tiles > 1;
      tile = {layout.tile, layout.tile};
    }
    int64_t rows = tile.height / layout.patch;
    int64_t columns = tile.width / layout.patch;
    tokensOfEach.push_back(tiles * (rows / layout.merge) *
                           (columns / layout.merge));
    imageTokens += tokensOfEach.back();
    if (tiles > kMaxTiles + 1 - std::ssize(tileEdges))
      return refuse("the row has more than {0} images or tiles", kMaxTiles);
    for (; tiles > 0; --tiles)
      tileEdges.push_back(tileEdges.back() + rows * columns);
  }
  if (imageTokens > documentEdges.back())
    return refuse("the images take {0} tokens, but the row holds only {1}",
                  imageTokens, documentEdges.back());
  if (takes(Holds::ImageSpans))
    for (int64_t tokens : tokensOfEach)
      if (Error error = placeSpan(tokens))
        return error;
  return Error::success();
}

/// What an argument holds, by its own word or else by its shape.
Holds RowBinder::classify(const Input &input) const {
  bool isPacked = takes(Holds::Documents);
  if (input.holds != Holds::Other)
    return input.holds == Holds::Batch && isPacked ? Holds::Tokens
                                                   : input.holds;
  ArrayRef<int64_t> shape = input.shape;
  if (shape.size() < 2 || !isDynamic(shape[1]))
    return shape.size() > 2 || input.isInteger ? Holds::Other : Holds::Tokens;
  bool isBatch = takes(Holds::Batch) || (isDynamic(shape[0]) && equalLengths);
  return isBatch && !isPacked ? Holds::Batch : Holds::Tokens;
}

Error RowBinder::bindArgument(unsigned position, Row row) {
  ArrayRef<int64_t> declared = formulas.inputs[position].shape;
  const std::string &name = formulas.names[position];
  Argument &argument = arguments[position];
  int64_t documents = std::ssize(row.lengths);

  auto setSize = [&](size_t dim, int64_t size, const char *what) -> Error {
    if (!isDynamic(declared[dim]) && declared[dim] != size)
      return refuse("'{0}' takes {1} {2}, but the row has {3}", name,
                    declared[dim], what, size);
    argument.shape[dim] = size;
    return Error::success();
  };
  // The last dynamic size takes all. A static row may end in padding.
  auto pack = [&](int64_t count, const char *what) -> Error {
    int64_t left = count;
    bool isStatic = true;
    for (size_t dim = declared.size(); dim-- > 0;)
      if (isDynamic(declared[dim])) {
        argument.shape[dim] = std::exchange(left, 1);
        isStatic = false;
      }
    int64_t room = declared[declared.size() > 1 && declared[0] == 1];
    if (isStatic && room < count)
      return refuse("'{0}' takes {1} {2}, but the row has {3}", name, room,
                    what, count);
    return Error::success();
  };

  switch (classify(formulas.inputs[position])) {
  case Holds::Other: // One for each sequence, such as states and slots.
    return pack(documents, "sequences");
  case Holds::Tokens:
    return pack(documentEdges.back(), "tokens");
  case Holds::Batch:
    if (!equalLengths)
      return refuse("'{0}' is a batch without 'cu_seqlens', so all lengths "
                    "must be equal",
                    name);
    if (Error error = setSize(0, documents, "sequences"))
      return error;
    return setSize(1, documents ? row.lengths[0] : 0, "tokens a sequence");
  case Holds::Documents:
    argument.elements = documentEdges;
    return setSize(0, documents + 1, "boundaries");
  case Holds::Patches:
    return pack(tileEdges.back(), "patches");
  case Holds::Images:
    argument.elements = tileEdges;
    return setSize(0, std::ssize(tileEdges), "boundaries of images");
  case Holds::Tiles:
    return setSize(0, std::ssize(tileEdges) - 1, "tiles");
  case Holds::ImageTokens:
    return pack(imageTokens, "image tokens");
  case Holds::ImageSpans:
    argument.elements = spans;
    return setSize(0, std::ssize(spans) / 2, "spans of images");
  }
  llvm_unreachable("all cases return");
}

Expected<ArrayRef<Argument>> RowBinder::bind(Row row) {
  if (Error error = placeDocuments(row.lengths))
    return error;
  if (Error error = placeImages(row.images))
    return error;
  for (unsigned position : varying)
    if (Error error = bindArgument(position, row))
      return error;
  return arguments;
}

//===----------------------------------------------------------------------===//
// Many rows
//===----------------------------------------------------------------------===//

static Formula withoutCoefficient(const Term &term) {
  return Formula(std::vector<Term>{{term.factors, Count(1)}});
}

RowCounter::RowCounter(const Formulas &formulas)
    : formulas(formulas), binder(formulas),
      evaluator(formulas.atoms, formulas.names) {
  std::set<Formula> distinct;
  auto collect = [&](const Formula &formula) {
    for (const Term &term : formula.getTerms())
      distinct.insert(withoutCoefficient(term));
  };
  collect(formulas.forward);
  for (const Part<Formula> &part : formulas.parts) {
    collect(part.forward);
    collect(part.training);
  }
  for (const Formula &formula : distinct)
    products.push_back({formula});
}

Error RowCounter::add(Row row, int64_t times) {
  Expected<ArrayRef<Argument>> arguments = binder.bind(row);
  if (!arguments)
    return arguments.takeError();
  evaluator.bind(*arguments);
  for (Product &product : products) {
    Expected<Count> value = evaluator.evaluate(product.formula);
    if (!value)
      return createStringError("the model FLOPs are unknown, because " +
                               llvm::toString(value.takeError()));
    product.latest = *value;
  }
  for (Product &product : products)
    product.total += product.latest * times;
  imageTokens += binder.getImageTokens() * times;
  return Error::success();
}

Count RowCounter::getTotal(const Formula &formula) const {
  Count total;
  for (const Term &term : formula.getTerms()) {
    Formula wanted = withoutCoefficient(term);
    total += term.coefficient * partition_point(products, [&](const auto &p) {
                                  return p.formula < wanted;
                                })->total;
  }
  return total;
}

std::vector<Part<Count>> RowCounter::getParts() const {
  std::vector<Part<Count>> parts;
  for (const Part<Formula> &part : formulas.parts)
    parts.push_back({part.label, part.kind, getTotal(part.forward),
                     getTotal(part.training)});
  return parts;
}

} // namespace gdn::flops
