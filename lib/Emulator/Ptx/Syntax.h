//===- Syntax.h - The syntax tree of a PTX module -------------------------===//
//
// The tree says how the text is written and nothing of what it means. All names
// point into the text, or into `Module::joinedWords`.
//
//===----------------------------------------------------------------------===//

#ifndef GDN_LIB_EMULATOR_PTX_SYNTAX_H
#define GDN_LIB_EMULATOR_PTX_SYNTAX_H

#include "Faults.h"
#include "Ptx/Type.h"

#include <list>
#include <variant>
#include <vector>

namespace gdn::emu::ptx {

struct Operand {
  enum Kind : uint8_t {
    Name,    ///< `name`, `!name` or `name+value`.
    Integer, ///< `value`.
    Float32, ///< `value` holds the bits.
    Float64, ///< `value` holds the bits.
    Vector,  ///< `{elements}`.
    Address, ///< `[elements]`.
    List,    ///< `(elements)`.
    Pair,    ///< `elements[0]|elements[1]`.
  };

  /// The bits of a number as a value of `type`, if it can be one.
  std::optional<uint64_t> getBitsAs(Type type) const;

  Kind kind = Integer;
  bool negated = false;
  StringRef name;
  uint64_t value = 0;
  std::vector<Operand> elements;
};

struct Instruction {
  SourceLine line;
  std::optional<Operand> guard;
  /// With its modifiers, as in "ld.global.f32".
  StringRef opcode;
  std::vector<Operand> operands;
};

struct Variable {
  uint64_t getBytes() const { return length * type.getBytes(); }

  SourceLine line;
  StringRef name;
  Space space = Space::Register;
  Type type;
  uint32_t alignment = 1;
  /// The number of elements; 0 for an array of unknown size.
  uint64_t length = 1;
  /// The `N` of `%r<N>`, which declares `%r0` up to `%r(N-1)`; otherwise 0.
  uint64_t rangeSize = 0;
  std::vector<Operand> initializer;
};

struct Label {
  SourceLine line;
  StringRef name;
  /// Not empty if the label names a `.branchtargets` table.
  std::vector<Operand> targets;
};

struct Scope {
  std::vector<std::variant<Instruction, Variable, Label, Scope>> statements;
};

struct Function {
  StringRef name;
  bool isKernel = false;
  std::vector<Variable> results, params;
  std::optional<Dim3> maxThreads, requiredThreads;
  std::optional<uint32_t> maxRegisters, minBlocks;
  Scope body;
};

struct Module {
  SourceLine targetLine;
  StringRef target;
  std::vector<Variable> variables;
  /// Definitions only.
  std::vector<Function> functions;
  /// Such as "ld.u32", where the text has a space or a comment before the dot.
  std::list<std::string> joinedWords;
};

Expected<Module> parse(StringRef text);

} // namespace gdn::emu::ptx

#endif // GDN_LIB_EMULATOR_PTX_SYNTAX_H
