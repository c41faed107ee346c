#include "gdn/Tensors/Safetensors.h"

#include "gdn/Files/Json.h"

#include "llvm/Support/EndianStream.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

using namespace llvm;
using namespace gdn;

using Entry = SafetensorsFile::Entry;
using Entries = std::map<std::string, Entry>;

static_assert(endianness::native == endianness::little,
              "tensors are copied as they lie in the file");

static constexpr size_t kLengthBytes = 8;
/// Enough for 100,000 tensors.
static constexpr size_t kMaxHeaderBytes = 16 << 20;
static constexpr StringLiteral kMetadata = "__metadata__";

template <typename... Args>
static Error invalid(const char *format, Args &&...args) {
  return createStringError(formatv(format, std::forward<Args>(args)...).str());
}

static std::optional<Element> getElement(StringRef dtype) {
  return dtype == "U8" ? Element::U8 : parseElement(dtype.lower());
}

static std::string getDtype(Element element) {
  return element == Element::U8 ? "U8" : getName(element).upper();
}

/// What a file is, if it is one that people confuse with safetensors.
static StringRef guessOtherFormat(StringRef bytes) {
  if (bytes.starts_with("\x93NUMPY"))
    return "a .npy file";
  if (bytes.starts_with("PK\x03\x04"))
    return "a zip archive, as torch.save and numpy.savez write";
  if (bytes.starts_with("version https:"))
    return "a Git LFS pointer";
  return "";
}

static Expected<json::Object> parseObject(StringRef text, const Twine &what) {
  Expected<std::string> pruned = pruneJson(text);
  if (!pruned)
    return invalid("{0} cannot be read: {1}", what,
                   toString(pruned.takeError()));
  Expected<json::Value> value = json::parse(*pruned);
  if (!value)
    return invalid("{0} is not JSON: {1}", what, toString(value.takeError()));
  if (json::Object *object = value->getAsObject())
    return std::move(*object);
  return invalid("{0} is not a JSON object", what);
}

static std::optional<Extents> parseSizes(const json::Array *array) {
  if (!array)
    return std::nullopt;
  Extents sizes;
  for (const json::Value &value : *array) {
    std::optional<int64_t> size = value.getAsInteger();
    if (!size || *size < 0)
      return std::nullopt;
    sizes.push_back(*size);
  }
  return sizes;
}

static Expected<Entry> parseEntry(StringRef name, const json::Value &value) {
  const json::Object *object = value.getAsObject();
  std::optional<StringRef> dtype =
      object ? object->getString("dtype") : std::nullopt;
  if (!dtype)
    return invalid("the header gives '{0}' no dtype", name);
  std::optional<Extents> shape = parseSizes(object->getArray("shape"));
  if (!shape)
    return invalid("the shape of '{0}' is not a list of sizes", name);
  if (shape->size() > StoredTensor::kMaxRank)
    return invalid("the shape of '{0}' has more than {1} sizes", name,
                   StoredTensor::kMaxRank);
  std::optional<Extents> range = parseSizes(object->getArray("data_offsets"));
  if (!range || range->size() != 2 || range->front() > range->back())
    return invalid("the data_offsets of '{0}' are not a range of bytes", name);

  Entry entry{dtype->str(), *shape, range->front(), range->back()};
  if (std::optional<Element> element = getElement(*dtype)) {
    std::optional<int64_t> bytes = countBytes(*shape, getByteWidth(*element));
    if (!bytes)
      return invalid("the shape {0} of '{1}' is too large",
                     describeShape(*shape), name);
    if (*bytes != entry.end - entry.begin)
      return invalid("'{0}' is {1} {2}, which takes {3} bytes, but its "
                     "data_offsets span {4}",
                     name, describeShape(*shape), *dtype, *bytes,
                     entry.end - entry.begin);
  }
  return entry;
}

/// Parses a member at a time. That takes little memory, and shows a name that
/// comes twice, of which a JSON object would keep the last.
static Expected<Entries> parseHeader(StringRef header) {
  StringRef members = header.trim();
  if (!members.consume_front("{") || !members.consume_back("}")) {
    Error error = parseObject(header, "the header").takeError();
    assert(error && "an object stands in braces");
    return error;
  }
  Entries entries;
  auto add = [&](StringRef member) -> Error {
    size_t at = kLengthBytes + (member.data() - header.data());
    Expected<json::Object> object =
        parseObject("{" + member.str() + "}", "the entry at byte " + Twine(at));
    if (!object)
      return object.takeError();
    if (object->size() != 1)
      return invalid("the header is not JSON: no entry starts at byte {0}", at);
    const auto &[name, value] = *object->begin();
    if (StringRef(name) == kMetadata)
      return Error::success();
    Expected<Entry> entry = parseEntry(name, value);
    if (!entry)
      return entry.takeError();
    if (!entries.emplace(name.str(), std::move(*entry)).second)
      return invalid("two tensors are named '{0}'", name.str());
    return Error::success();
  };
  if (Error error = forEachJsonMember(members, add))
    return error;
  return entries;
}

/// The format demands that each byte belongs to exactly one tensor.
static Error checkCoverage(const Entries &entries, int64_t size) {
  std::vector<std::tuple<int64_t, int64_t, StringRef>> ranges;
  ranges.reserve(entries.size());
  for (const auto &[name, entry] : entries)
    ranges.emplace_back(entry.begin, entry.end, name);
  sort(ranges);

  int64_t covered = 0;
  StringRef previous;
  for (auto [begin, end, name] : ranges) {
    if (end > size)
      return invalid("the file is cut short: '{0}' ends at byte {1} of the "
                     "data, but there are only {2}",
                     name, end, size);
    if (begin < covered)
      return invalid("the data of '{0}' and '{1}' overlap", previous, name);
    if (begin > covered)
      return invalid("{0} bytes before '{1}' belong to no tensor",
                     begin - covered, name);
    covered = end;
    previous = name;
  }
  if (covered < size)
    return invalid("the file goes on after {0} bytes of data, with bytes that "
                   "belong to no tensor",
                   covered);
  return Error::success();
}

/// The header's text, which is valid until `file` is read further.
static Expected<StringRef> readHeader(InputFile &file) {
  constexpr size_t kTellingBytes = 16;
  StringRef bytes;
  if (Error error = file.readAtLeast(kTellingBytes).moveInto(bytes))
    return error;
  if (bytes.size() < kLengthBytes)
    return invalid("the file is cut short: it has {0} bytes, too few for a "
                   "safetensors header",
                   bytes.size());
  uint64_t length = support::endian::read64le(bytes.data());
  if (length > kMaxHeaderBytes) {
    if (StringRef other = guessOtherFormat(bytes); !other.empty())
      return invalid("this is not a safetensors file but {0}", other);
    return invalid("this is not safetensors, or its header is too large: it "
                   "claims {0} bytes, and the limit is {1} MiB",
                   length, kMaxHeaderBytes >> 20);
  }
  if (Error error = file.readAtLeast(kLengthBytes + length).moveInto(bytes))
    return error;
  StringRef rest = bytes.drop_front(kLengthBytes);
  if (length > rest.size())
    return invalid("the file is cut short or is not safetensors: its header "
                   "claims {0} bytes, but only {1} follow",
                   length, rest.size());
  return rest.take_front(length);
}

Expected<SafetensorsFile> SafetensorsFile::parse(InputFile &file) {
  Expected<StringRef> header = readHeader(file);
  if (!header)
    return header.takeError();
  SafetensorsFile parsed;
  if (Error error = parseHeader(*header).moveInto(parsed.entries))
    return error;

  uint64_t start = kLengthBytes + header->size(), claimed = 0;
  for (const Entry &entry : make_second_range(parsed.entries))
    claimed = std::max<uint64_t>(claimed, entry.end);
  // One byte more shows whether the file goes on.
  Expected<StringRef> bytes = file.readAtLeast(start + claimed + 1);
  if (!bytes)
    return bytes.takeError();
  parsed.data = bytes->drop_front(start);
  if (Error error = checkCoverage(parsed.entries, std::ssize(parsed.data)))
    return error;
  return parsed;
}

std::vector<std::string> SafetensorsFile::getNames() const {
  auto names = make_first_range(entries);
  return {names.begin(), names.end()};
}

Expected<StoredTensor> SafetensorsFile::get(const std::string &name) const {
  const Entry &entry = entries.at(name);
  std::optional<Element> element = getElement(entry.dtype);
  if (!element)
    return invalid("'{0}' has the dtype {1}; only BF16, F16, F32, F64, I32 and "
                   "I64 can be read",
                   name, entry.dtype);
  return StoredTensor{*element, entry.shape,
                      data.slice(entry.begin, entry.end)};
}

Error gdn::writeSafetensors(ArrayRef<NamedTensor> tensors, raw_ostream &os) {
  // With the widest elements first, a reader that maps the file finds every
  // tensor aligned.
  auto order = to_vector(make_pointer_range(tensors));
  sort(order, [](const NamedTensor *a, const NamedTensor *b) {
    return std::pair(-getByteWidth(a->tensor.getElement()), a) <
           std::pair(-getByteWidth(b->tensor.getElement()), b);
  });

  json::Object entries;
  int64_t offset = 0;
  for (const auto &[name, tensor] : make_pointee_range(order)) {
    if (name == kMetadata || !json::isUTF8(name))
      return invalid("safetensors cannot hold a tensor named '{0}'", name);
    json::Object entry{
        {"dtype", getDtype(tensor.getElement())},
        {"shape", json::Array(tensor.getShape())},
        {"data_offsets", {offset, offset + tensor.getNumBytes()}}};
    if (!entries.try_emplace(name, std::move(entry)).second)
      return invalid("two tensors are named '{0}'", name);
    offset += tensor.getNumBytes();
  }

  std::string header = formatv("{0}", json::Value(std::move(entries)));
  header.resize(alignTo(header.size(), kLengthBytes), ' ');
  support::endian::write<uint64_t>(os, header.size(), endianness::little);
  os << header;
  for (const NamedTensor *named : order)
    os.write(named->tensor.getData(), named->tensor.getNumBytes());
  return Error::success();
}
