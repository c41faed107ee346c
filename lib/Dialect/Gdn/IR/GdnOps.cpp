// The generated code of the gdn ops. Each group of ops has a file for the rest.

#include "gdn/Dialect/Gdn/IR/Gdn.h"

#include "mlir/IR/OpImplementation.h"

#include "gdn/Dialect/Gdn/IR/GdnInterfaces.cpp.inc"

#define GET_OP_CLASSES
#include "gdn/Dialect/Gdn/IR/GdnOps.cpp.inc"
