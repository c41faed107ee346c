#include "RowsFile.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Regex.h"

#include <charconv>
#include <cmath>
#include <numeric>

using namespace gdn;
using llvm::createStringError;
using llvm::isDigit;
using llvm::Regex;
using llvm::StringRef;

static bool isSeparator(char c) {
  return llvm::isSpace(c) || c == ',' || c == ';';
}

static llvm::Error refuse(StringRef text, const llvm::Twine &complaint) {
  return createStringError("'" + text.take_front(60) + "' " + complaint);
}

static std::string locate(int64_t line, llvm::Error error) {
  return "line " + std::to_string(line) + ": " + toString(std::move(error));
}

/// pandas writes a whole number as "512.0", and NumPy as "5.12000e+02". What
/// may have a thousands separator is refused: "4.000", or the "096" of "4,096".
static std::optional<int64_t> parseWhole(StringRef text) {
  if (text.size() > 1 && text[0] == '0' && isDigit(text[1]))
    return std::nullopt;
  if (int64_t number = 0; !text.getAsInteger(10, number))
    return number;
  double real = 0;
  auto [stop, error] = std::from_chars(text.begin(), text.end(), real);
  if (error != std::errc() || stop != text.end() || text.ends_with(".000") ||
      real != std::floor(real) || std::abs(real) > 0x1p53)
    return std::nullopt;
  return static_cast<int64_t>(real);
}

llvm::Error cli::parseItems(StringRef text, TokenRow &row) {
  if (text.starts_with('[') && text.ends_with(']'))
    text = text.ltrim("[ ").rtrim("] ");
  if (text.contains('[') || text.contains(']'))
    return createStringError("a list must be one whole row, on one line");
  while (!(text = text.drop_while(isSeparator)).empty()) {
    StringRef item = text.take_until(isSeparator);
    text = text.drop_front(item.size());
    size_t x = item.find_insensitive('x');
    std::optional<int64_t> first = parseWhole(item.take_front(x));
    if (x != StringRef::npos) {
      std::optional<int64_t> width = parseWhole(item.drop_front(x + 1));
      if (first <= 0 || width <= 0)
        return refuse(item, "is not an image of HxW positive pixels");
      row.images.push_back({*first, *width});
    } else if (!first) {
      return refuse(
          item, "is not a whole number below 2^63, written without separators");
    } else if (*first < 0) {
      return createStringError("the length " + item + " is negative");
    } else {
      row.lengths.push_back(*first);
    }
  }
  return llvm::Error::success();
}

/// Whether `mark` stands between digits, and always as in "1,280". Where it
/// stands as in "40,7", `separates` is set.
static bool mayMarkThousands(StringRef text, char mark, bool &separates) {
  bool found = false;
  for (auto [left, right] = text.split(mark); !separates && !right.empty();
       std::tie(left, right) = right.split(mark)) {
    size_t before = left.size() - (left.find_last_of(",; \t") + 1);
    size_t after = right.take_while(llvm::isAlnum).size();
    if (before > 0 && after > 0)
      (before <= 3 && after == 3 ? found : separates) = true;
  }
  return found && !separates;
}

/// Splits at the `delimiters` outside quotes, and drops the quotes.
static llvm::SmallVector<StringRef> splitCells(StringRef line,
                                               StringRef delimiters) {
  llvm::SmallVector<StringRef> cells;
  bool isQuoted = false;
  for (size_t start = 0, end = 0; end <= line.size(); ++end)
    if (end == line.size() || (!isQuoted && delimiters.contains(line[end])))
      cells.push_back(
          line.slice(std::exchange(start, end + 1), end).trim("\" \t"));
    else
      isQuoted ^= line[end] == '"';
  return cells;
}

namespace {
enum class Column : uint8_t { Unread, Lengths, Images };

/// Without a header, or under a header of one column, a line is one cell.
struct Reader {
  void tryHeader(StringRef line, llvm::ArrayRef<std::string> wanted);
  llvm::Error readRow(StringRef line, int64_t number, TokenRow &row);
  llvm::Error findSummary(llvm::ArrayRef<TokenRow> rows) const;

  llvm::SmallVector<Column> columns;
  StringRef delimiter;
  /// Each row's line and its first cell that is not read, if there is such.
  std::vector<std::pair<int64_t, StringRef>> labels;
  /// Each `doubt` is the refusal, unless some line shows that it separates.
  struct Mark {
    char character;
    bool separates = false;
    std::string doubt;
  } marks[2] = {{','}, {' '}};
};
} // namespace

static bool namesLengths(StringRef name) {
  static const Regex lengths("^((seq|sequence|doc|document|sample)?[ _-]?"
                             "(len|length)s?|(n|num)?[ _-]?tokens)$",
                             Regex::IgnoreCase);
  return lengths.match(name);
}

/// NumPy writes a header as a comment, such as "# id,length".
static bool namesColumnsOf(StringRef comment, StringRef line, size_t count) {
  line = line.ltrim();
  auto names = splitCells(comment.ltrim("# \t"),
                          line.substr(line.find_first_of(",; \t"), 1));
  return count > 1 && !line.starts_with('[') && names.size() == count &&
         llvm::any_of(names, namesLengths);
}

/// Sets `columns` if `line` leaves no doubt about what to read.
void Reader::tryHeader(StringRef line, llvm::ArrayRef<std::string> wanted) {
  static const Regex images("^(images?|.*image.?sizes?)$", Regex::IgnoreCase);
  static const Regex index("(^|[ _])(id|idx|index|name)$", Regex::IgnoreCase);
  delimiter = line.substr(line.find_first_of(",;\t"), 1);
  bool isClear = true;
  for (StringRef name : splitCells(line, delimiter)) {
    Column kind = images.match(name) ? Column::Images : Column::Lengths;
    auto isName = [&](StringRef one) { return name.equals_insensitive(one); };
    bool isRead = wanted.empty() ? kind == Column::Images || namesLengths(name)
                                 : llvm::any_of(wanted, isName);
    // pandas gives its index no name.
    isClear &= isRead || (name.empty() ? columns.empty() : index.match(name));
    columns.push_back(isRead ? kind : Column::Unread);
  }
  int64_t read = std::ssize(columns) - llvm::count(columns, Column::Unread);
  if (wanted.empty() ? !isClear || llvm::count(columns, Column::Lengths) != 1
                     : read != std::ssize(wanted))
    columns.clear();
}

llvm::Error Reader::readRow(StringRef line, int64_t number, TokenRow &row) {
  size_t quotes = line.count('"');
  if (quotes % 2 != 0)
    return createStringError("a quote is not closed on its line");
  bool isTable = columns.size() > 1;
  auto cells = splitCells(line, isTable ? delimiter : quotes ? ",;\t" : "");
  if (isTable && cells.size() > columns.size())
    return refuse(line, "has more cells than the header");
  if (size_t label = llvm::find(columns, Column::Unread) - columns.begin();
      label < columns.size())
    labels.emplace_back(number, label < cells.size() ? cells[label] : "");
  for (auto [index, cell] : llvm::enumerate(cells)) {
    Column column = isTable ? columns[index] : Column::Lengths;
    if (cell.equals_insensitive("total") || cell.equals_insensitive("sum") ||
        cell.equals_insensitive("grand total"))
      return createStringError("this total would be counted as one more row");
    if (column == Column::Unread)
      continue;
    size_t before = row.lengths.size();
    if (llvm::Error error = cli::parseItems(cell, row))
      return error;
    if (column == Column::Images && row.lengths.size() > before)
      return refuse(cell, "gives no images as HxW; --seq-lens-column NAME "
                          "reads the lengths alone");
    if (row.lengths.size() < before + 2 || cell.starts_with('['))
      continue;
    // A spreadsheet formats each cell by itself, so no other can settle it.
    bool isAlone = quotes || !columns.empty();
    for (auto &[mark, separates, doubt] : marks) {
      bool here = false;
      if (mayMarkThousands(cell, mark, isAlone ? here : separates) &&
          (isAlone || doubt.empty())) {
        llvm::Error error =
            refuse(cell, "could be one length or several; write one without "
                         "separators, or several in brackets");
        if (isAlone)
          return error;
        doubt = locate(number, std::move(error));
      }
    }
  }
  return row.lengths.empty() ? createStringError("it holds no length")
                             : llvm::Error::success();
}

/// What the labels of like rows share: "doc0" for both "doc7" and "doc12".
static std::string getPattern(StringRef label) {
  std::string pattern;
  for (char c : label)
    if (!isDigit(c) || !StringRef(pattern).ends_with('0'))
      pattern += isDigit(c) ? '0' : c;
  return pattern;
}

/// A total or a mean may be labelled in any language, or not at all.
llvm::Error Reader::findSummary(llvm::ArrayRef<TokenRow> rows) const {
  if (labels.size() < 3)
    return llvm::Error::success();
  auto report = [&](size_t row, StringRef sign) {
    auto [line, label] = labels[row];
    return createStringError(locate(
        line, refuse(label, sign + ", so its row could be a summary; remove "
                                   "it, or label it like the others")));
  };
  auto isNumber = [](const auto &entry) {
    return !entry.second.empty() && llvm::all_of(entry.second, isDigit);
  };
  size_t numbered = llvm::find_if_not(labels, isNumber) - labels.begin();
  if (columns.front() == Column::Unread && numbered >= 2 &&
      numbered < labels.size() && !labels[numbered].second.empty() &&
      llvm::none_of(labels[numbered].second, isDigit))
    return report(numbered, "follows numbered rows");

  // Sums that wrap around are as good a sign.
  auto add = [](uint64_t sum, const TokenRow &row) {
    return std::accumulate(row.lengths.begin(), row.lengths.end(), sum);
  };
  uint64_t all = std::accumulate(rows.begin(), rows.end(), uint64_t(0), add);
  size_t last = rows.size() - 1;
  for (auto [edge, next] : {std::pair<size_t, size_t>{0, 1}, {last, last - 1}})
    if (all > 0 && 2 * add(0, rows[edge]) == all &&
        getPattern(labels[edge].second) != getPattern(labels[next].second))
      return report(edge, "has the sum of all other lengths");
  return llvm::Error::success();
}

llvm::Expected<std::vector<TokenRow>>
cli::parseRows(StringRef text, llvm::ArrayRef<std::string> columns) {
  Reader reader;
  std::vector<TokenRow> rows;
  StringRef heading;
  StringRef comment;
  for (int64_t number = 1, headingBytes = 0; !text.empty(); ++number) {
    StringRef line =
        text.take_until([](char c) { return c == '\n' || c == '\r'; });
    text = text.substr(line.size());
    text = text.substr(text.starts_with("\r\n") ? 2 : 1);
    line = line.rtrim(",; \t");
    StringRef start = line.ltrim(",; \t\"");
    if (start.empty())
      continue;
    if (line.ltrim().take_front(2).rtrim() == "#") {
      comment = line;
      continue;
    }
    if (rows.empty() && reader.columns.empty()) {
      // pandas numbers from 0 the rows and the columns that have no names.
      bool isText = start[0] != '[' && (!isDigit(start[0]) || start[0] == '0');
      if (isText || !columns.empty()) {
        // Each title is searched for columns, which is too slow for a book.
        if ((headingBytes += std::ssize(line) + 1) > 256 << 10)
          return createStringError("it has no header in its first 256 KiB");
        reader.tryHeader(line, columns);
        heading = heading.empty() ? line : heading;
        if (isText || !reader.columns.empty())
          continue;
      }
      // Other text is a title only if a header follows.
      if (!heading.empty())
        break;
    }
    if (llvm::Error error = reader.readRow(line, number, rows.emplace_back()))
      return createStringError(locate(number, std::move(error)));
    if (rows.size() == 1 && reader.columns.empty() &&
        namesColumnsOf(comment, line, rows[0].lengths.size()))
      return refuse(
          comment,
          "could be a comment or a header; remove the line, or its '#'");
  }
  if (reader.columns.empty() && !columns.empty())
    return createStringError("no header above its rows has each of these "
                             "columns once: " +
                             llvm::join(columns, ", "));
  if (reader.columns.empty() && !heading.empty())
    return refuse(heading,
                  "is neither a row nor a header that says which column has "
                  "the lengths; name it with --seq-lens-column NAME");
  if (rows.empty())
    return createStringError("it holds no row of lengths");
  for (const auto &[mark, separates, doubt] : reader.marks)
    if (!separates && !doubt.empty())
      return createStringError(doubt);
  if (llvm::Error error = reader.findSummary(rows))
    return error;
  return rows;
}
