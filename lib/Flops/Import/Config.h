// Typed access to the fields of a config.json.

#ifndef GDN_LIB_FLOPS_IMPORT_CONFIG_H
#define GDN_LIB_FLOPS_IMPORT_CONFIG_H

#include "llvm/Support/JSON.h"

namespace gdn::importer {

/// Takes the bytes of a file, and JSON as Python writes it, with `Infinity` and
/// `NaN`.
llvm::Expected<llvm::json::Value> parseJson(llvm::StringRef bytes);

/// What reading a config has found so far.
struct Findings {
  /// The first one. Later ones may only follow from it.
  std::string fault;
  /// "head_dim = 256", for each absent field that a default stood in for.
  std::vector<std::string> defaults;
  std::vector<std::string> notes;
};

/// The values that a whole number may have. The defaults are those of the ops.
struct Range {
  int64_t least = 1, most = 1 << 24;
};

/// One object of a config. A faulty field is recorded in the findings under its
/// path and reads as a harmless value, so a family is read straight through.
class Config {
public:
  Config(const llvm::json::Object &object, Findings &findings,
         std::string path = "")
      : object(object), findings(findings), path(std::move(path)) {}

  /// Whether the field is there, even as null.
  bool mentions(llvm::StringRef key) const { return object.get(key); }
  /// Whether the field is there, and not null.
  bool has(llvm::StringRef key) const;
  bool isText(llvm::StringRef key) const {
    return object.getString(key).has_value();
  }
  /// `preferred` if the config has it, and otherwise `usual`.
  llvm::StringRef pick(llvm::StringRef preferred, llvm::StringRef usual) const {
    return has(preferred) ? preferred : usual;
  }

  /// A field that must be there.
  int64_t getSize(llvm::StringRef key, Range range = {}) const;
  /// `fallback` is transformers' default for a field that is absent. Null means
  /// `ifNull`, which is for the fields that transformers derives from others.
  int64_t getSizeOr(llvm::StringRef key, int64_t fallback, Range range = {},
                    std::optional<int64_t> ifNull = std::nullopt) const;
  /// A window or a chunk. Zero stands for none: null, or infinity.
  int64_t getLimitOr(llvm::StringRef key, int64_t fallback) const;
  double getRealOr(llvm::StringRef key, double fallback) const;
  bool getFlagOr(llvm::StringRef key, bool fallback) const;
  llvm::StringRef getText(llvm::StringRef key) const;
  Config getSection(llvm::StringRef key) const;
  int64_t countFields() const { return int64_t(object.size()); }

  // A list that is absent or null is empty.
  std::vector<int64_t> getIntegers(llvm::StringRef key) const;
  std::vector<llvm::StringRef> getTexts(llvm::StringRef key) const;

  /// Records that the field `complaint`, as in "must be even".
  void refuse(const llvm::Twine &key, const llvm::Twine &complaint) const;
  /// Refuses the field `key` unless its value is a multiple of the other's.
  void requireMultiple(llvm::StringRef key, int64_t value,
                       llvm::StringRef otherKey, int64_t other) const;
  void addNote(const llvm::Twine &note) const;
  void noteDefault(llvm::StringRef key, const llvm::Twine &value) const;

private:
  /// Refuses a field that is absent.
  const llvm::json::Value *require(llvm::StringRef key) const;
  void refuseType(const llvm::Twine &key, const llvm::Twine &wanted,
                  const llvm::json::Value &got) const;
  template <typename T>
  std::vector<T> getList(llvm::StringRef key, llvm::StringRef wanted,
                         std::optional<T> (llvm::json::Value::*convert)()
                             const) const;

  const llvm::json::Object &object;
  Findings &findings;
  /// Empty, or ends in a dot.
  std::string path;
};

} // namespace gdn::importer

#endif // GDN_LIB_FLOPS_IMPORT_CONFIG_H
