#include "Config.h"

#include "gdn/Files/Json.h"
#include "gdn/Files/Text.h"

#include "llvm/Support/FormatVariadic.h"

#include <cmath>

using namespace gdn::importer;
using llvm::formatv;
using llvm::StringRef;
using llvm::Twine;
namespace json = llvm::json;

//===----------------------------------------------------------------------===//
// Parsing
//===----------------------------------------------------------------------===//

llvm::Expected<json::Value> gdn::importer::parseJson(StringRef bytes) {
  llvm::Expected<std::string> decoded = decodeText(bytes, kConfigText);
  if (!decoded)
    return decoded.takeError();
  llvm::Expected<std::string> pruned = pruneJson(*decoded);
  if (!pruned)
    return pruned.takeError();

  std::string standard;
  for (StringRef text = *pruned; !text.empty();) {
    // Both become numbers that overflow, and so are no size. Null would not do,
    // since it selects defaults.
    if (text.consume_front("Infinity"))
      standard += "1e999999";
    else if (text.consume_front("NaN"))
      standard += "-1e999";
    standard += takeStringOrCharacter(text);
  }
  // Text in another code page can only be in names and comments.
  llvm::Expected<json::Value> value =
      json::parse(json::isUTF8(standard) ? standard : json::fixUTF8(standard));
  if (!value)
    return llvm::createStringError("not valid JSON at " +
                                   toString(value.takeError()));
  return value;
}

//===----------------------------------------------------------------------===//
// Findings
//===----------------------------------------------------------------------===//

static std::string describe(const json::Value &value) {
  if (value.getAsObject())
    return "an object";
  if (value.getAsArray())
    return "a list";
  if (!std::isfinite(value.getAsNumber().value_or(0)))
    return "Infinity or NaN";
  return formatv("{0}", value);
}

void Config::refuse(const Twine &key, const Twine &complaint) const {
  if (findings.fault.empty())
    findings.fault = ("'" + path + key + "' " + complaint).str();
}

void Config::refuseType(const Twine &key, const Twine &wanted,
                        const json::Value &got) const {
  refuse(key, "must be " + wanted + ", got " + describe(got));
}

void Config::requireMultiple(StringRef key, int64_t value, StringRef otherKey,
                             int64_t other) const {
  if (value % other != 0)
    refuse(key, formatv("must be a multiple of '{0}{1}', got {2} and {3}", path,
                        otherKey, value, other));
}

void Config::addNote(const Twine &note) const {
  findings.notes.push_back(note.str());
}

void Config::noteDefault(StringRef key, const Twine &value) const {
  std::string text = (path + key + " = " + value).str();
  if (!llvm::is_contained(findings.defaults, text))
    findings.defaults.push_back(std::move(text));
}

//===----------------------------------------------------------------------===//
// Fields
//===----------------------------------------------------------------------===//

bool Config::has(StringRef key) const {
  return mentions(key) && !object.get(key)->getAsNull();
}

const json::Value *Config::require(StringRef key) const {
  if (!mentions(key))
    refuse(key, "is missing");
  return object.get(key);
}

int64_t Config::getSize(StringRef key, Range range) const {
  if (const json::Value *value = require(key)) {
    std::optional<int64_t> size = value->getAsInteger();
    if (size && *size >= range.least && *size <= range.most)
      return *size;
    refuseType(
        key, formatv("a whole number from {0} to {1}", range.least, range.most),
        *value);
  }
  return std::max<int64_t>(range.least, 1);
}

int64_t Config::getSizeOr(StringRef key, int64_t fallback, Range range,
                          std::optional<int64_t> ifNull) const {
  if (mentions(key))
    return ifNull && !has(key) ? *ifNull : getSize(key, range);
  // A fallback that follows from other fields is no assumption.
  if (ifNull != fallback)
    noteDefault(key, Twine(fallback));
  return fallback;
}

int64_t Config::getLimitOr(StringRef key, int64_t fallback) const {
  if (object.getNumber(key) == INFINITY)
    return 0;
  return getSizeOr(key, fallback, {1, INT32_MAX}, /*ifNull=*/0);
}

double Config::getRealOr(StringRef key, double fallback) const {
  if (!mentions(key)) {
    noteDefault(key, formatv("{0}", fallback));
    return fallback;
  }
  std::optional<double> number = object.getNumber(key);
  if (number && std::isfinite(*number))
    return *number;
  refuseType(key, "a number", *object.get(key));
  return fallback;
}

bool Config::getFlagOr(StringRef key, bool fallback) const {
  std::optional<bool> flag = object.getBoolean(key);
  if (!flag && has(key))
    refuseType(key, "true or false", *object.get(key));
  return flag.value_or(fallback);
}

StringRef Config::getText(StringRef key) const {
  const json::Value *value = require(key);
  if (value && !value->getAsString())
    refuseType(key, "a string", *value);
  return object.getString(key).value_or("");
}

Config Config::getSection(StringRef key) const {
  static const json::Object empty;
  const json::Value *value = require(key);
  const json::Object *section = object.getObject(key);
  if (value && !section)
    refuseType(key, "an object", *value);
  return {section ? *section : empty, findings, (path + key + ".").str()};
}

template <typename T>
std::vector<T> Config::getList(StringRef key, StringRef wanted,
                               std::optional<T> (json::Value::*convert)()
                                   const) const {
  const json::Array *items = object.getArray(key);
  if (!items) {
    if (has(key))
      refuseType(key, "a list", *object.get(key));
    return {};
  }
  std::vector<T> list;
  for (const json::Value &item : *items) {
    std::optional<T> converted = (item.*convert)();
    if (!converted)
      refuseType(key + "[" + Twine(list.size()) + "]", wanted, item);
    list.push_back(converted.value_or(T()));
  }
  return list;
}

std::vector<int64_t> Config::getIntegers(StringRef key) const {
  return getList(key, "a whole number", &json::Value::getAsInteger);
}

std::vector<StringRef> Config::getTexts(StringRef key) const {
  return getList(key, "a string", &json::Value::getAsString);
}
