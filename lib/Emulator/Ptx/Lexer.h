//===- Lexer.h - Splits PTX into tokens -----------------------------------===//

#ifndef GDN_LIB_EMULATOR_PTX_LEXER_H
#define GDN_LIB_EMULATOR_PTX_LEXER_H

#include "Faults.h"

namespace gdn::emu::ptx {

struct Token {
  enum Kind : uint8_t {
    End,
    Word,      ///< A name, with the modifiers that touch it.
    Directive, ///< A dot and a name.
    Number,
    String,
    Punctuation,
  };

  Kind kind = End;
  StringRef text;
  SourceLine line;
};

class Lexer {
public:
  explicit Lexer(StringRef text) : rest(text) { startLine(); }

  Token next();

  /// Drops the remaining input.
  void stop() { rest = {}; }

private:
  void startLine();
  void advance(size_t bytes);
  void skipSpaceAndComments();
  size_t measureWord() const;
  size_t measureNumber() const;

  StringRef rest;
  SourceLine line;
};

} // namespace gdn::emu::ptx

#endif // GDN_LIB_EMULATOR_PTX_LEXER_H
