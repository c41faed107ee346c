#include "gdn/Tensors/Npy.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/Endian.h"

using namespace llvm;
using namespace gdn;

namespace {
struct Header {
  Element element;
  bool bigEndian;
  bool fortranOrder;
  Extents shape;
};

/// Reads the Python literal
///     {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
class HeaderParser {
public:
  explicit HeaderParser(StringRef text) : rest(text) {}

  Expected<Header> parse();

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

static std::optional<Element> getElement(StringRef code) {
  return StringSwitch<std::optional<Element>>(code)
      .Case("V2", Element::BF16)
      .Case("f2", Element::F16)
      .Case("f4", Element::F32)
      .Case("f8", Element::F64)
      .Case("i4", Element::I32)
      .Case("i8", Element::I64)
      .Default(std::nullopt);
}

Expected<Header> HeaderParser::parse() {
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

  std::optional<Element> element = getElement(descr->ltrim("<>|="));
  if (!element)
    return createStringError("the dtype is '" + *descr +
                             "'; only bfloat16, float16, float32, float64, "
                             "int32 and int64 can be read");
  return Header{*element, descr->starts_with(">"), *fortranOrder, *shape};
}

/// Removes the magic, version and header from `bytes`, and returns the header.
static Expected<StringRef> takeHeaderText(StringRef &bytes) {
  constexpr StringLiteral kMagic = "\x93NUMPY";
  auto cutShort = [] {
    return createStringError("the file is cut short inside its header");
  };
  if (bytes.starts_with("PK\x03\x04"))
    return createStringError("this is not a .npy file but a zip archive, as "
                             "numpy.savez and torch.save write");
  if (kMagic.starts_with(bytes))
    return cutShort();
  if (!bytes.consume_front(kMagic))
    return createStringError(
        "this is not a .npy file: it does not start with \\x93NUMPY");

  constexpr size_t kVersionBytes = 2;
  unsigned version = static_cast<uint8_t>(bytes.front());
  if (version < 1 || version > 3)
    return createStringError("the format's version is %u, not 1, 2 or 3",
                             version);
  size_t lengthBytes = version == 1 ? 2 : 4;
  if (bytes.size() < kVersionBytes + lengthBytes)
    return cutShort();
  const char *field = bytes.data() + kVersionBytes;
  size_t length = version == 1 ? support::endian::read16le(field)
                               : support::endian::read32le(field);
  bytes = bytes.drop_front(kVersionBytes + lengthBytes);
  if (bytes.size() < length)
    return cutShort();
  StringRef text = bytes.take_front(length);
  bytes = bytes.drop_front(length);
  return text;
}

/// In `source`, the first index varies fastest.
static void copyFromFortranOrder(const char *source, HostTensor &tensor) {
  int64_t width = getByteWidth(tensor.getElement());
  for (int64_t from = 0; from < tensor.getNumElements(); ++from) {
    int64_t rest = from, to = 0;
    for (int64_t size : tensor.getShape()) {
      to = to * size + rest % size;
      rest /= size;
    }
    std::memcpy(tensor.getData() + to * width, source + from * width, width);
  }
}

static void swapBytes(HostTensor &tensor) {
  int64_t width = getByteWidth(tensor.getElement());
  for (int64_t at = 0; at < tensor.getNumBytes(); at += width)
    std::reverse(tensor.getData() + at, tensor.getData() + at + width);
}

Expected<HostTensor> gdn::parseNpy(StringRef bytes) {
  Expected<StringRef> text = takeHeaderText(bytes);
  if (!text)
    return text.takeError();
  Expected<Header> header = HeaderParser(*text).parse();
  if (!header)
    return header.takeError();

  std::string type =
      describeShape(header->shape) + " " + getName(header->element).str();
  std::optional<int64_t> needed =
      countBytes(header->shape, getByteWidth(header->element));
  if (!needed)
    return createStringError("the header says " + type +
                             ", which is too large");
  auto present = static_cast<int64_t>(bytes.size());
  if (*needed != present)
    return createStringError(
        Twine(present < *needed ? "the file is cut short: " : "") +
        "the header says " + type + ", which takes " + Twine(*needed) +
        " bytes, but " + Twine(present) + " follow");

  Expected<HostTensor> tensor =
      HostTensor::zeros(header->element, header->shape);
  if (!tensor)
    return tensor;
  if (header->fortranOrder)
    copyFromFortranOrder(bytes.data(), *tensor);
  else
    std::memcpy(tensor->getData(), bytes.data(), bytes.size());
  if (header->bigEndian)
    swapBytes(*tensor);
  return tensor;
}
