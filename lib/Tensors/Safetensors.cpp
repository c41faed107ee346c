#include "gdn/Tensors/Safetensors.h"

#include "llvm/Support/EndianStream.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

using namespace llvm;
using namespace gdn;

using Entry = SafetensorsFile::Entry;

static_assert(endianness::native == endianness::little,
              "tensors are copied as they lie in the file");

static constexpr size_t kLengthBytes = 8;
static constexpr StringLiteral kMetadata = "__metadata__";

template <typename... Args>
static Error invalid(const char *format, Args &&...args) {
  return createStringError(formatv(format, std::forward<Args>(args)...).str());
}

static std::optional<Element> getElement(StringRef dtype) {
  return parseElement(dtype.lower());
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

/// LLVM's JSON parser recurses once for each level, and a header has three.
static bool isNestedTooDeeply(StringRef text) {
  constexpr int kMaxDepth = 32;
  int depth = 0;
  bool inString = false;
  for (size_t i = 0; i < text.size() && depth <= kMaxDepth; ++i) {
    if (text[i] == '"')
      inString = !inString;
    else if (inString)
      i += text[i] == '\\';
    else if (text[i] == '[' || text[i] == '{')
      ++depth;
    else if (text[i] == ']' || text[i] == '}')
      --depth;
  }
  return depth > kMaxDepth;
}

static Expected<json::Object> parseHeader(StringRef text) {
  if (isNestedTooDeeply(text))
    return invalid("the header is nested too deeply to be one of safetensors");
  Expected<json::Value> header = json::parse(text);
  if (!header)
    return invalid("the header is not JSON: {0}", toString(header.takeError()));
  if (json::Object *object = header->getAsObject())
    return std::move(*object);
  return invalid("the header is not a JSON object");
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

/// The format demands that each byte belongs to exactly one tensor.
static Error checkCoverage(const std::map<std::string, Entry> &entries,
                           int64_t size) {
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
    return invalid("the last {0} bytes belong to no tensor", size - covered);
  return Error::success();
}

Expected<SafetensorsFile>
SafetensorsFile::parse(std::unique_ptr<MemoryBuffer> buffer) {
  StringRef bytes = buffer->getBuffer();
  if (bytes.size() < kLengthBytes)
    return invalid("the file is cut short: it has {0} bytes, too few for a "
                   "safetensors header",
                   bytes.size());
  uint64_t length = support::endian::read64le(bytes.data());
  StringRef rest = bytes.drop_front(kLengthBytes);
  if (length > rest.size()) {
    if (StringRef other = guessOtherFormat(bytes); !other.empty())
      return invalid("this is not a safetensors file but {0}", other);
    return invalid("the file is cut short or is not safetensors: its header "
                   "claims {0} bytes, but only {1} follow",
                   length, rest.size());
  }
  Expected<json::Object> header = parseHeader(rest.take_front(length));
  if (!header)
    return header.takeError();

  SafetensorsFile file;
  file.buffer = std::move(buffer);
  file.data = rest.drop_front(length);
  for (const auto &[name, value] : *header) {
    if (StringRef(name) == kMetadata)
      continue;
    Expected<Entry> entry = parseEntry(name, value);
    if (!entry)
      return entry.takeError();
    file.entries.emplace(name.str(), std::move(*entry));
  }
  if (Error error =
          checkCoverage(file.entries, static_cast<int64_t>(file.data.size())))
    return error;
  return file;
}

std::vector<std::string> SafetensorsFile::getNames() const {
  auto names = make_first_range(entries);
  return {names.begin(), names.end()};
}

Expected<HostTensor> SafetensorsFile::read(const std::string &name) const {
  const Entry &entry = entries.at(name);
  std::optional<Element> element = getElement(entry.dtype);
  if (!element)
    return invalid("'{0}' has the dtype {1}; only BF16, F16, F32, F64, I32 and "
                   "I64 can be read",
                   name, entry.dtype);
  Expected<HostTensor> tensor = HostTensor::zeros(*element, entry.shape);
  if (tensor)
    std::memcpy(tensor->getData(), data.data() + entry.begin,
                tensor->getNumBytes());
  return tensor;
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
        {"dtype", getName(tensor.getElement()).upper()},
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
