// Turns one kernel into one EmitC function.

#ifndef GDN_CONVERSION_TILEGPUTOEMITC_KERNELEMITTER_H
#define GDN_CONVERSION_TILEGPUTOEMITC_KERNELEMITTER_H

#include "Spelling.h"

namespace gdn::tilegpu {

/// Adds the function `symbol` before `kernel`, which has been through all of
/// tilegpu's passes.
void emitKernel(tile::KernelOp kernel, llvm::StringRef symbol,
                LayoutNames &names);

} // namespace gdn::tilegpu

#endif // GDN_CONVERSION_TILEGPUTOEMITC_KERNELEMITTER_H
