gdn_add_library(GdnTileDialect MLIR
  IR/TileDialect.cpp
  IR/TileOps.cpp
  LINK MLIRArithDialect MLIRFuncDialect MLIRMathDialect MLIRMemRefDialect MLIRSCFDialect)
