// The bytes of a cache entry.

#include "gdn/Runtime/Cache/Entry.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/FormatVariadic.h"

using namespace gdn;
using llvm::StringRef;
namespace endian = llvm::support::endian;

static constexpr llvm::StringLiteral kMagic = "gdnjit\r\n";
static constexpr size_t kNumberBytes = 8, kChecksumBytes = sizeof(CacheKey);
/// A kernel takes well under a megabyte.
static constexpr uint64_t kMaxEntryBytes = 1 << 30;
static_assert(kEntryHeaderBytes ==
              kMagic.size() + 2 * kNumberBytes + sizeof(CacheKey));

// The members of each struct, in the order that both directions visit them. A
// new member stops the build here; name it, and raise kEntryFormat.
#define MEMBERS(Type, ...)                                                     \
  template <typename Archive, typename T>                                      \
    requires std::same_as<std::remove_const_t<T>, Type>                        \
  static void visitMembers(Archive &archive, T &object) {                      \
    auto &[__VA_ARGS__] = object;                                              \
    archive.visitAll(__VA_ARGS__);                                             \
  }
MEMBERS(TensorSpec, name, dtype, shape, isScalar, isInPlace)
MEMBERS(plan::Step, opcode, lhs, rhs)
MEMBERS(plan::Requirement, relation, lhs, rhs, condition, message)
MEMBERS(plan::Input, spec, strides, alignment)
MEMBERS(plan::Result, spec, sizes)
MEMBERS(plan::Temporary, offset, bytes)
MEMBERS(plan::Slot, base, index, value)
MEMBERS(plan::Launch, kernel, programs, slots)
MEMBERS(plan::Contents, rule, input, offset, count, stride, limit, columnStride)
MEMBERS(plan::Reach, positions, slots, records, stamp)
MEMBERS(LaunchPlan, name, inputs, results, steps, requirements, contents,
        reaches, temporaries, workspaceBytes, launches)
MEMBERS(TensorMapInfo::Number, isSlot, value)
MEMBERS(TensorMapInfo::Dimension, size, stride, box)
MEMBERS(TensorMapInfo, addressSlot, dimensions)
MEMBERS(KernelInfo, symbol, threads, scratchBytes, tensorMaps)
MEMBERS(Binary, kernels, code, ptx)
MEMBERS(CompiledProgram, target, plan, binary, tileIr)
#undef MEMBERS

namespace {
struct Writer {
  void visitAll(const auto &...members) { (visit(members), ...); }

  template <typename T>
  void visit(const T &value) {
    if constexpr (std::is_scalar_v<T>) {
      std::array<char, kNumberBytes> number;
      endian::write64le(number.data(), static_cast<uint64_t>(value));
      bytes.append(number.data(), number.size());
    } else {
      visitMembers(*this, value);
    }
  }
  void visit(const std::string &text) {
    visit(text.size());
    bytes += text;
  }
  template <typename T>
  void visit(const std::vector<T> &list) {
    visit(list.size());
    for (const T &item : list)
      visit(item);
  }

  std::string bytes;
};

struct Reader {
  void visitAll(auto &...members) { (visit(members), ...); }

  template <typename T>
  void visit(T &value) {
    if constexpr (std::is_scalar_v<T>)
      value = static_cast<T>(takeNumber());
    else
      visitMembers(*this, value);
  }
  void visit(std::string &text) { text = take(takeNumber()); }
  template <typename T>
  void visit(std::vector<T> &list) {
    for (uint64_t left = takeNumber(); left > 0 && !ranOut; --left)
      visit(list.emplace_back());
  }

  StringRef take(uint64_t count) {
    ranOut |= count > bytes.size();
    StringRef taken = bytes.take_front(count);
    bytes = bytes.substr(count);
    return taken;
  }
  uint64_t takeNumber() {
    StringRef number = take(kNumberBytes);
    return ranOut ? 0 : endian::read64le(number.data());
  }

  StringRef bytes;
  bool ranOut = false;
};
} // namespace

static std::string getChecksum(StringRef bytes) {
  return llvm::toStringRef(
             llvm::BLAKE3::hash(llvm::arrayRefFromStringRef(bytes)))
      .str();
}

std::string gdn::encodeEntry(const CacheKey &key,
                             const CompiledProgram &program) {
  Writer body;
  body.visit(program);
  Writer entry{kMagic.str()};
  entry.visit(kEntryFormat);
  entry.bytes += llvm::toStringRef(key);
  entry.visit(body.bytes);
  return entry.bytes + getChecksum(entry.bytes);
}

llvm::Error gdn::checkEntryHeader(StringRef header, uint64_t fileBytes,
                                  const CacheKey &key) {
  auto refuse = [](const char *format, auto... args) {
    return llvm::createStringError(llvm::formatv(format, args...));
  };
  constexpr size_t kOverhead = kEntryHeaderBytes + kChecksumBytes;
  if (header.size() < kEntryHeaderBytes || fileBytes < kOverhead)
    return refuse("it has only {0} bytes", fileBytes);
  if (fileBytes > kMaxEntryBytes)
    return refuse("it has {0} bytes, and the limit is {1}", fileBytes,
                  kMaxEntryBytes);
  Reader reader{header};
  if (reader.take(kMagic.size()) != kMagic)
    return refuse("it is not a cache entry");
  if (uint64_t format = reader.takeNumber(); format != kEntryFormat)
    return refuse("it has format {0}, not {1}", format, kEntryFormat);
  StringRef storedKey = reader.take(key.size());
  if (uint64_t body = reader.takeNumber(); body != fileBytes - kOverhead)
    return refuse("its body has {0} bytes, not the {1} that it declares",
                  fileBytes - kOverhead, body);
  if (storedKey != llvm::toStringRef(key))
    return refuse("it belongs to another key");
  return llvm::Error::success();
}

llvm::Expected<CompiledProgram> gdn::decodeEntry(StringRef bytes,
                                                 const CacheKey &key) {
  if (llvm::Error error = checkEntryHeader(bytes, bytes.size(), key))
    return error;
  StringRef covered = bytes.drop_back(kChecksumBytes);
  if (getChecksum(covered) != bytes.take_back(kChecksumBytes))
    return llvm::createStringError("its checksum is wrong");
  CompiledProgram program;
  Reader reader{covered.drop_front(kEntryHeaderBytes)};
  reader.visit(program);
  if (reader.ranOut || !reader.bytes.empty())
    return llvm::createStringError("its body is malformed");
  return program;
}
