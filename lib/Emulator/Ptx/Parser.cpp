//===- Parser.cpp - Builds the syntax tree of a PTX module ----------------===//

#include "Ptx/Lexer.h"
#include "Ptx/Syntax.h"

#include "llvm/Support/SaveAndRestore.h"

#include <bit>

namespace gdn::emu::ptx {
namespace {

/// Keeps the first error and then sees only the end of the input, so that the
/// grammar needs no error checks.
class Parser {
public:
  explicit Parser(StringRef text) : lexer(text), token(lexer.next()) {}

  Expected<Module> parseModule();

private:
  static constexpr unsigned maxDepth = 100;
  /// No count or size in a declaration that a GPU accepts is larger.
  static constexpr uint64_t maxCount = uint64_t(1) << 30;

  void fail(const Twine &message, FaultKind kind = FaultKind::InvalidPtx);
  void failExpected(const Twine &what);
  void failDirective();
  bool atEnd() const { return token.kind == Token::End; }
  Token take() { return std::exchange(token, lexer.next()); }
  bool accept(StringRef text);
  void expect(StringRef text);
  StringRef expectWord();
  StringRef expectWordWithModifiers();
  uint64_t expectCount();
  void skipLine();
  void skipThrough(StringRef text);
  bool skipAnnotation();
  std::optional<Space> peekSpace() const;

  Operand parseNumber();
  Operand parseOperand();
  std::vector<Operand> parseOperandsThrough(StringRef closer);
  Variable parseVariableHead();
  Variable parseDeclarator(Variable variable);
  std::vector<Variable> parseDeclaration();
  std::vector<Variable> parseParameters();
  Dim3 parseDim3();
  void parseStatement(Scope &scope);
  Scope parseScope();
  void parseFunction(Module &module);

  Lexer lexer;
  Token token;
  unsigned depth = 0;
  std::list<std::string> joinedWords;
  std::optional<Error> error;
};

} // namespace

void Parser::fail(const Twine &message, FaultKind kind) {
  if (!error)
    error = makeFault(kind, message, token.line);
  lexer.stop();
  take();
}

void Parser::failExpected(const Twine &what) {
  if (atEnd())
    return fail("expected " + what + " but the PTX ends");
  fail("expected " + what + " but found '" + token.text + "'");
}

void Parser::failDirective() {
  fail("the emulator does not implement '" + token.text + "' here",
       FaultKind::Unsupported);
}

bool Parser::accept(StringRef text) {
  if (token.text != text)
    return false;
  take();
  return true;
}

void Parser::expect(StringRef text) {
  if (!accept(text))
    failExpected("'" + text + "'");
}

StringRef Parser::expectWord() {
  if (token.kind != Token::Word)
    failExpected("a name");
  return take().text;
}

StringRef Parser::expectWordWithModifiers() {
  StringRef word = expectWord();
  if (token.kind != Token::Directive)
    return word;
  std::string &joined = joinedWords.emplace_back(word);
  while (token.kind == Token::Directive)
    joined += take().text;
  return joined;
}

uint64_t Parser::expectCount() {
  uint64_t count = 0;
  if (token.text.getAsInteger(0, count) || count > maxCount)
    failExpected("a count up to " + Twine(maxCount));
  take();
  return count;
}

void Parser::skipLine() {
  for (unsigned line = token.line.number;
       !atEnd() && token.line.number == line;)
    take();
}

void Parser::skipThrough(StringRef text) {
  while (!atEnd() && token.text != text)
    take();
  expect(text);
}

/// Skips debug information and hints to the assembler.
bool Parser::skipAnnotation() {
  if (token.text == ".loc" || token.text == ".file")
    skipLine();
  else if (accept(".pragma"))
    skipThrough(";");
  else if (accept(".section"))
    skipThrough("}");
  else
    return false;
  return true;
}

std::optional<Space> Parser::peekSpace() const {
  if (token.kind != Token::Directive)
    return std::nullopt;
  return parseSpace(token.text.drop_front());
}

Operand Parser::parseNumber() {
  bool negative = accept("-");
  StringRef text = token.text;
  Operand number;
  bool malformed = token.kind != Token::Number;
  if (text.consume_front_insensitive("0f")) {
    number.kind = Operand::Float32;
    malformed |= text.size() != 8 || text.getAsInteger(16, number.value);
    number.value ^= uint64_t(negative) << 31;
  } else if (text.consume_front_insensitive("0d")) {
    number.kind = Operand::Float64;
    malformed |= text.size() != 16 || text.getAsInteger(16, number.value);
    number.value ^= uint64_t(negative) << 63;
  } else if (!text.rtrim('U').getAsInteger(0, number.value)) {
    number.value = negative ? -number.value : number.value;
  } else {
    double value = 0;
    malformed |=
        text.find_first_of(".eE") == StringRef::npos || text.getAsDouble(value);
    number.kind = Operand::Float64;
    number.value = std::bit_cast<uint64_t>(negative ? -value : value);
  }
  if (malformed)
    failExpected("an operand");
  take();
  return number;
}

Operand Parser::parseOperand() {
  llvm::SaveAndRestore nesting(depth, depth + 1);
  if (depth > maxDepth)
    fail("operands are nested too deeply");
  if (accept("{"))
    return {.kind = Operand::Vector, .elements = parseOperandsThrough("}")};
  if (accept("["))
    return {.kind = Operand::Address, .elements = parseOperandsThrough("]")};
  if (accept("("))
    return {.kind = Operand::List, .elements = parseOperandsThrough(")")};

  Operand operand;
  operand.negated = accept("!");
  if (operand.negated || token.kind == Token::Word) {
    operand.kind = Operand::Name;
    operand.name = expectWordWithModifiers();
  } else {
    operand = parseNumber();
  }
  while (accept("+") || token.text == "-")
    operand.value += parseNumber().value;
  if (accept("|"))
    return {.kind = Operand::Pair, .elements = {operand, parseOperand()}};
  return operand;
}

std::vector<Operand> Parser::parseOperandsThrough(StringRef closer) {
  std::vector<Operand> operands;
  if (accept(closer))
    return operands;
  do
    operands.push_back(parseOperand());
  while (accept(","));
  expect(closer);
  return operands;
}

Variable Parser::parseVariableHead() {
  Variable variable = {.line = token.line};
  if (std::optional<Space> space = peekSpace())
    variable.space = *space;
  else
    failExpected("a state space");
  take();

  std::optional<Type> type;
  // What follows ".ptr" describes the pointee, and is only a hint.
  bool inPointee = false;
  while (token.kind == Token::Directive) {
    if (accept(".align")) {
      uint64_t alignment = expectCount();
      if (!std::has_single_bit(alignment))
        fail("an alignment must be a power of two");
      if (!inPointee)
        variable.alignment = alignment;
    } else if (accept(".ptr")) {
      inPointee = true;
    } else if (inPointee && peekSpace()) {
      take();
    } else if (!type && (type = Type::parse(token.text.drop_front()))) {
      take();
    } else {
      failDirective();
    }
  }
  if (!type)
    failExpected("a type");
  variable.type = type.value_or(Type());
  variable.alignment = std::max(variable.alignment, variable.type.getBytes());
  return variable;
}

static void flattenInto(std::vector<Operand> &values, const Operand &operand) {
  if (operand.kind != Operand::Vector)
    return values.push_back(operand);
  for (const Operand &element : operand.elements)
    flattenInto(values, element);
}

Variable Parser::parseDeclarator(Variable variable) {
  variable.name = expectWord();
  if (accept("<")) {
    variable.rangeSize = expectCount();
    expect(">");
  }
  while (accept("[")) {
    variable.length *= token.text == "]" ? 0 : expectCount();
    if (variable.length > maxCount)
      fail("'" + variable.name + "' is too large");
    expect("]");
  }
  if (accept("=")) {
    flattenInto(variable.initializer, parseOperand());
    if (variable.length == 0)
      variable.length = variable.initializer.size();
    if (variable.initializer.size() > variable.length)
      fail("'" + variable.name + "' has more initial values than elements");
  }
  return variable;
}

std::vector<Variable> Parser::parseDeclaration() {
  Variable head = parseVariableHead();
  std::vector<Variable> variables;
  do
    variables.push_back(parseDeclarator(head));
  while (accept(","));
  expect(";");
  return variables;
}

std::vector<Variable> Parser::parseParameters() {
  std::vector<Variable> params;
  if (!accept("(") || accept(")"))
    return params;
  do
    params.push_back(parseDeclarator(parseVariableHead()));
  while (accept(","));
  expect(")");
  return params;
}

Dim3 Parser::parseDim3() {
  Dim3 dim;
  dim.x = expectCount();
  if (accept(","))
    dim.y = expectCount();
  if (accept(","))
    dim.z = expectCount();
  return dim;
}

void Parser::parseStatement(Scope &scope) {
  if (skipAnnotation() || accept(";"))
    return;
  if (token.text == "{") {
    scope.statements.emplace_back(parseScope());
    return;
  }
  if (peekSpace()) {
    for (Variable &variable : parseDeclaration())
      scope.statements.emplace_back(std::move(variable));
    return;
  }
  if (token.kind == Token::Directive)
    return failDirective();

  Instruction instruction = {.line = token.line};
  if (accept("@")) {
    bool negated = accept("!");
    instruction.guard = {Operand::Name, negated, expectWord()};
  }
  instruction.opcode = expectWordWithModifiers();
  if (!instruction.guard && accept(":")) {
    Label label = {instruction.line, instruction.opcode};
    if (accept(".branchtargets"))
      label.targets = parseOperandsThrough(";");
    scope.statements.emplace_back(std::move(label));
    return;
  }
  instruction.operands = parseOperandsThrough(";");
  scope.statements.emplace_back(std::move(instruction));
}

Scope Parser::parseScope() {
  llvm::SaveAndRestore nesting(depth, depth + 1);
  if (depth > maxDepth)
    fail("scopes are nested too deeply");
  Scope scope;
  expect("{");
  while (!atEnd() && token.text != "}")
    parseStatement(scope);
  expect("}");
  return scope;
}

void Parser::parseFunction(Module &module) {
  Function function;
  function.isKernel = take().text == ".entry";
  function.results = parseParameters();
  function.name = expectWord();
  function.params = parseParameters();
  while (token.kind == Token::Directive) {
    if (accept(".maxntid"))
      function.maxThreads = parseDim3();
    else if (accept(".reqntid"))
      function.requiredThreads = parseDim3();
    else if (accept(".minnctapersm"))
      function.minBlocks = expectCount();
    else if (accept(".maxnreg"))
      function.maxRegisters = expectCount();
    else if (!accept(".noreturn") && !skipAnnotation())
      failDirective();
  }
  if (accept(";"))
    return;
  function.body = parseScope();
  module.functions.push_back(std::move(function));
}

Expected<Module> Parser::parseModule() {
  Module module;
  expect(".version");
  take();
  module.targetLine = token.line;
  expect(".target");
  module.target = expectWord();
  while (accept(","))
    expectWord();
  expect(".address_size");
  expect("64");

  while (!atEnd()) {
    if (skipAnnotation() || accept(".visible") || accept(".extern") ||
        accept(".weak"))
      continue;
    if (token.text == ".entry" || token.text == ".func") {
      parseFunction(module);
    } else if (peekSpace()) {
      for (Variable &variable : parseDeclaration())
        module.variables.push_back(std::move(variable));
    } else if (token.kind == Token::Directive) {
      failDirective();
    } else {
      failExpected("a function or a variable");
    }
  }
  if (error)
    return std::move(*error);
  module.joinedWords = std::move(joinedWords);
  return module;
}

Expected<Module> parse(StringRef text) { return Parser(text).parseModule(); }

std::optional<uint64_t> Operand::getBitsAs(Type type) const {
  if (kind == Integer && type == types::pred)
    return value ? ~uint64_t(0) : 0;
  if (kind == Integer && type == types::f32)
    return std::bit_cast<uint32_t>(float(int64_t(value)));
  if (kind == Integer && type == types::f64)
    return std::bit_cast<uint64_t>(double(int64_t(value)));
  if (kind == Float32 && type == types::f64)
    return std::bit_cast<uint64_t>(
        double(std::bit_cast<float>(uint32_t(value))));
  if (kind == Float64 && type == types::f32)
    return std::bit_cast<uint32_t>(float(std::bit_cast<double>(value)));
  if (kind == Integer || (kind == Float32 && type.getBits() == 32) ||
      (kind == Float64 && type.getBits() == 64))
    return value;
  return std::nullopt;
}

} // namespace gdn::emu::ptx
