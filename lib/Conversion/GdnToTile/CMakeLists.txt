file(GLOB sources CONFIGURE_DEPENDS *.cpp)
gdn_add_library(GdnToTile MLIR ${sources}
  LINK GdnDialect MLIRPass MLIRTransformUtils)
