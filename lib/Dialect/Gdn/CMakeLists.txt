gdn_add_library(GdnDialect MLIR
  IR/GdnDialect.cpp
  IR/GdnOps.cpp
  LINK GdnTileDialect MLIRTensorDialect)
