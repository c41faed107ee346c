//===- Opcodes.h - The instructions that the emulator implements ----------===//

#ifndef GDN_LIB_EMULATOR_INSTRUCTIONS_OPCODES_H
#define GDN_LIB_EMULATOR_INSTRUCTIONS_OPCODES_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

namespace gdn::emu {

class Decoder;
using DecodeFunction = void (*)(Decoder &);

struct Opcode {
  llvm::StringLiteral name;
  DecodeFunction decode;
};

/// Null if the opcode is not implemented. `isFloat` chooses between the two
/// families that share names such as `add`.
DecodeFunction findOpcode(llvm::StringRef name, bool isFloat);

// One family a file.
llvm::ArrayRef<Opcode> getAsyncCopyOpcodes();
llvm::ArrayRef<Opcode> getAtomicOpcodes();
llvm::ArrayRef<Opcode> getBitOpcodes();
llvm::ArrayRef<Opcode> getCompareOpcodes();
llvm::ArrayRef<Opcode> getControlOpcodes();
llvm::ArrayRef<Opcode> getConvertOpcodes();
llvm::ArrayRef<Opcode> getFloatOpcodes();
llvm::ArrayRef<Opcode> getIntegerOpcodes();
llvm::ArrayRef<Opcode> getMatrixOpcodes();
llvm::ArrayRef<Opcode> getMbarrierOpcodes();
llvm::ArrayRef<Opcode> getMoveOpcodes();
llvm::ArrayRef<Opcode> getWarpOpcodes();
llvm::ArrayRef<Opcode> getWarpgroupOpcodes();

// The forms of `cp.async` that belong to other families.
void decodeBulkCopy(Decoder &d);
void decodeCopyArrival(Decoder &d);

} // namespace gdn::emu

#endif // GDN_LIB_EMULATOR_INSTRUCTIONS_OPCODES_H
