#include "gdn/Tensors/Npy.h"

#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/Endian.h"

using namespace llvm;
using namespace gdn;

/// All that version 1 can hold. Only structured dtypes need more.
static constexpr size_t kMaxHeaderBytes = 65535;

namespace {
/// Reads the Python literal
///     {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
class HeaderParser {
public:
  explicit HeaderParser(StringRef text) : rest(text) {}

  /// The result has no bytes yet.
  Expected<StoredTensor> parse();

private:
  bool accept(StringRef token) {
    rest = rest.ltrim();
    return rest.consume_front(token);
  }
  std::optional<StringRef> parseString();
  std::optional<bool> parseBool();
  std::optional<Extents> parseShape();

  StringRef rest;
};
} // namespace

std::optional<StringRef> HeaderParser::parseString() {
  for (StringRef quote : {"'", "\""}) {
    if (!accept(quote))
      continue;
    auto [text, after] = rest.split(quote);
    rest = after;
    return text;
  }
  return std::nullopt;
}

std::optional<bool> HeaderParser::parseBool() {
  if (accept("True"))
    return true;
  if (accept("False"))
    return false;
  return std::nullopt;
}

std::optional<Extents> HeaderParser::parseShape() {
  if (!accept("("))
    return std::nullopt;
  Extents shape;
  while (!accept(")")) {
    int64_t size = 0;
    if (rest.consumeInteger(10, size) || size < 0)
      return std::nullopt;
    shape.push_back(size);
    accept("L"); // Python 2's long integers.
    if (!accept(",") && !rest.starts_with(")"))
      return std::nullopt;
  }
  return shape;
}

/// NumPy writes the first of each, and reads any name of a dtype.
static std::optional<Element> getElement(StringRef code) {
  return StringSwitch<std::optional<Element>>(code)
      .Cases({"V2", "bfloat16"}, Element::BF16)
      .Cases({"f2", "e", "float16"}, Element::F16)
      .Cases({"f4", "f", "float32"}, Element::F32)
      .Cases({"f8", "d", "float64"}, Element::F64)
      .Cases({"i4", "i", "int32"}, Element::I32)
      .Cases({"i8", "q", "int64"}, Element::I64)
      .Cases({"u1", "B", "uint8"}, Element::U8)
      .Default(std::nullopt);
}

Expected<StoredTensor> HeaderParser::parse() {
  std::optional<StringRef> descr;
  std::optional<bool> fortranOrder;
  std::optional<Extents> shape;
  if (!accept("{"))
    return createStringError("the header is not a dictionary");
  while (!accept("}")) {
    std::optional<StringRef> key = parseString();
    if (!key || !accept(":"))
      return createStringError("the header is not a dictionary");
    if (key == "descr") {
      if (!(descr = parseString()))
        return createStringError("structured dtypes cannot be read");
    } else if (key == "fortran_order") {
      if (!(fortranOrder = parseBool()))
        return createStringError("'fortran_order' is neither True nor False");
    } else if (key == "shape") {
      if (!(shape = parseShape()))
        return createStringError("'shape' is not a tuple of sizes");
    } else {
      return createStringError("the header has the unknown key '" + *key + "'");
    }
    accept(",");
  }
  if (!rest.trim().empty())
    return createStringError("the header goes on after its dictionary");
  if (!descr || !fortranOrder || !shape)
    return createStringError(
        "the header needs 'descr', 'fortran_order' and 'shape'");
  if (shape->size() > StoredTensor::kMaxRank)
    return createStringError("'shape' has more than " +
                             Twine(StoredTensor::kMaxRank) + " sizes");

  std::optional<Element> element = getElement(descr->ltrim("<>|="));
  if (!element)
    return createStringError("the dtype is '" + *descr +
                             "'; only bfloat16, float16, float32, float64, "
                             "int32 and int64 can be read");
  return StoredTensor{.element = *element,
                      .shape = *shape,
                      .isBigEndian = descr->starts_with(">"),
                      .isFortranOrder = *fortranOrder};
}

static Error cutShort() {
  return createStringError("the file is cut short inside its header");
}

/// Where the header's text starts and ends, after the magic, the version and
/// its own length.
static Expected<std::pair<size_t, size_t>> findHeader(InputFile &file) {
  constexpr StringLiteral kMagic = "\x93NUMPY";
  constexpr size_t kLengthAt = kMagic.size() + 2;
  StringRef bytes;
  if (Error error = file.readAtLeast(kLengthAt + 4).moveInto(bytes))
    return error;
  if (bytes.starts_with("PK\x03\x04"))
    return createStringError("this is not a .npy file but a zip archive, as "
                             "numpy.savez and torch.save write");
  if (kMagic.starts_with(bytes))
    return cutShort();
  if (!bytes.starts_with(kMagic))
    return createStringError(
        "this is not a .npy file: it does not start with \\x93NUMPY");

  unsigned version = static_cast<uint8_t>(bytes[kMagic.size()]);
  if (version < 1 || version > 3)
    return createStringError("the format's version is %u, not 1, 2 or 3",
                             version);
  size_t start = kLengthAt + (version == 1 ? 2 : 4);
  if (bytes.size() < start)
    return cutShort();
  const char *field = bytes.data() + kLengthAt;
  size_t length = version == 1 ? support::endian::read16le(field)
                               : support::endian::read32le(field);
  if (length > kMaxHeaderBytes)
    return createStringError(
        "the header claims %zu bytes, but the limit is %zu", length,
        kMaxHeaderBytes);
  return std::pair(start, start + length);
}

Expected<StoredTensor> gdn::parseNpy(InputFile &file) {
  auto range = findHeader(file);
  if (!range)
    return range.takeError();
  auto [start, end] = *range;
  StringRef bytes;
  if (Error error = file.readAtLeast(end).moveInto(bytes))
    return error;
  if (bytes.size() < end)
    return cutShort();
  Expected<StoredTensor> tensor = HeaderParser(bytes.slice(start, end)).parse();
  if (!tensor)
    return tensor;

  std::optional<int64_t> needed =
      countBytes(tensor->shape, getByteWidth(tensor->element));
  if (!needed)
    return createStringError("the header says " + tensor->describe() +
                             ", which is too large");
  // One byte more shows whether the file goes on.
  if (Error error = file.readAtLeast(end + *needed + 1).moveInto(bytes))
    return error;
  tensor->bytes = bytes.drop_front(end);
  if (int64_t present = std::ssize(tensor->bytes); present != *needed)
    return createStringError(
        Twine(present < *needed ? "the file is cut short: " : "") +
        "the header says " + tensor->describe() + ", which takes " +
        Twine(*needed) + " bytes, but " + Twine(present) + " follow");
  return tensor;
}
