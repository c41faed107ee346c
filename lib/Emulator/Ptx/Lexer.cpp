//===- Lexer.cpp - Splits PTX into tokens ---------------------------------===//

#include "Ptx/Lexer.h"

#include "llvm/ADT/StringExtras.h"

namespace gdn::emu::ptx {

static bool isNameCharacter(char c) {
  return llvm::isAlnum(c) || c == '_' || c == '$';
}

void Lexer::startLine() {
  line = {line.number + 1, rest.substr(0, rest.find('\n')).trim()};
}

void Lexer::advance(size_t bytes) {
  for (; bytes != 0 && !rest.empty(); --bytes) {
    bool endsLine = rest.front() == '\n';
    rest = rest.drop_front();
    if (endsLine && !rest.empty())
      startLine();
  }
}

void Lexer::skipSpaceAndComments() {
  while (!rest.empty()) {
    if (llvm::isSpace(rest.front()))
      advance(1);
    else if (rest.starts_with("//"))
      advance(rest.find('\n'));
    else if (rest.starts_with("/*"))
      advance(std::min(rest.find("*/", 2), rest.size()) + 2);
    else
      return;
  }
}

size_t Lexer::measureWord() const {
  // Inline assembly writes ".reg.b32", so a dot ends a directive.
  bool takesDots = rest.front() != '.';
  size_t size = 1;
  while (size < rest.size()) {
    if (isNameCharacter(rest[size]) || (takesDots && rest[size] == '.'))
      ++size;
    else if (rest.substr(size).starts_with("::"))
      size += 2;
    else
      break;
  }
  return size;
}

size_t Lexer::measureNumber() const {
  size_t size = measureWord();
  StringRef word = rest.take_front(size);
  bool exponentFollows =
      word.ends_with_insensitive("e") &&
      word.drop_back().find_first_not_of("0123456789.") == StringRef::npos;
  if (exponentFollows && size < rest.size() &&
      (rest[size] == '+' || rest[size] == '-'))
    size += 1 + rest.substr(size + 1).take_while(llvm::isDigit).size();
  return size;
}

Token Lexer::next() {
  skipSpaceAndComments();
  if (rest.empty())
    return {Token::End, {}, line};

  auto take = [&](Token::Kind kind, size_t size) {
    Token token = {kind, rest.take_front(size), line};
    advance(size);
    return token;
  };
  char first = rest.front();
  if (llvm::isDigit(first))
    return take(Token::Number, measureNumber());
  if (first == '.')
    return take(Token::Directive, measureWord());
  // A '%' only ever starts a name, so "mov.u32%r0" is two words.
  if (isNameCharacter(first) || first == '%')
    return take(Token::Word, measureWord());
  if (first == '"')
    return take(Token::String,
                std::min(rest.find_first_of("\"\n", 1), rest.size()) + 1);
  return take(Token::Punctuation, 1);
}

} // namespace gdn::emu::ptx
