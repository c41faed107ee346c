file(GLOB sources CONFIGURE_DEPENDS Analysis/*.cpp)
gdn_add_library(GdnFlops MLIR ${sources} LINK GdnDialect MLIRPass)

file(GLOB sources CONFIGURE_DEPENDS Import/*.cpp)
gdn_add_library(GdnImport MLIR ${sources}
  LINK GdnDialect GdnFiles MLIRSCFDialect MLIRTensorDialect)

file(GLOB sources CONFIGURE_DEPENDS Counter/*.cpp)
gdn_add_library(GdnFlopCounter MLIR ${sources}
  LINK GdnCompiler GdnFlops GdnImport GdnRuntime MLIRParser)
