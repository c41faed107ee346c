//===- Opcodes.cpp - The instructions that the emulator implements --------===//

#include "Instructions/Opcodes.h"

#include "llvm/ADT/StringMap.h"

namespace gdn::emu {

static llvm::StringMap<DecodeFunction>
makeTable(llvm::ArrayRef<Opcode> arithmetic) {
  llvm::StringMap<DecodeFunction> table;
  for (llvm::ArrayRef<Opcode> family :
       {arithmetic, getAsyncCopyOpcodes(), getAtomicOpcodes(), getBitOpcodes(),
        getCompareOpcodes(), getControlOpcodes(), getConvertOpcodes(),
        getMatrixOpcodes(), getMbarrierOpcodes(), getMoveOpcodes(),
        getWarpOpcodes(), getWarpgroupOpcodes()})
    for (const Opcode &opcode : family)
      table[opcode.name] = opcode.decode;
  return table;
}

DecodeFunction findOpcode(llvm::StringRef name, bool isFloat) {
  static const auto forFloats = makeTable(getFloatOpcodes());
  static const auto forIntegers = makeTable(getIntegerOpcodes());
  return (isFloat ? forFloats : forIntegers).lookup(name);
}

} // namespace gdn::emu
