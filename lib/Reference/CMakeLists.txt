file(GLOB sources CONFIGURE_DEPENDS *.cpp)
gdn_add_library(GdnReference MLIR ${sources} LINK GdnDialect GdnTensors)
