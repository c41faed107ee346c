file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
gdn_add_library(GdnToTile MLIR ${sources}
  LINK GdnDialect MLIRPass MLIRTransformUtils)
target_include_directories(GdnToTile PRIVATE .)
target_compile_options(GdnToTile PRIVATE -Werror=switch)
