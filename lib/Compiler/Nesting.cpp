#include "gdn/Compiler/Nesting.h"

using namespace llvm;

Error gdn::checkNesting(StringRef text, StringRef fileName) {
  constexpr size_t kMaxDepth = 100;
  std::string open;
  for (size_t at = 0; at < text.size(); ++at) {
    char letter = text[at];
    if (text.substr(at).starts_with("//")) {
      at = std::min(text.find_first_of("\r\n", at), text.size());
    } else if (text.substr(at).starts_with("->")) {
      ++at;
    } else if (letter == '"') {
      while (++at < text.size() && text[at] != '"')
        at += text[at] == '\\';
    } else if (StringRef("([{<").contains(letter)) {
      open += letter;
    } else if (letter == '>' && open.ends_with('<')) {
      open.pop_back();
    } else if (StringRef(")]}").contains(letter)) {
      // A '<' that is still open was a comparison.
      open.resize(StringRef(open).rtrim('<').size());
      if (!open.empty())
        open.pop_back();
    }
    if (open.size() > kMaxDepth)
      return createStringError(
          fileName + ":" + Twine(text.take_front(at).count('\n') + 1) +
          ": brackets nest more than " + Twine(kMaxDepth) + " deep");
  }
  return Error::success();
}
