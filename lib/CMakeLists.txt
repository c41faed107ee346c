add_subdirectory(Analysis)
add_subdirectory(Compiler)
add_subdirectory(Conversion)
add_subdirectory(Dialect)
add_subdirectory(Emulator)
add_subdirectory(Files)
add_subdirectory(Flops)
add_subdirectory(Jit)
add_subdirectory(Reference)
add_subdirectory(Runtime)
add_subdirectory(Signature)
add_subdirectory(Target)
add_subdirectory(Tensors)
add_subdirectory(Tools)

# The one shared library: gdn/Jit.h and the tools' entry points, with LLVM and
# MLIR hidden inside. The archives' objects are listed, since nothing else
# refers to the exported symbols.
add_library(gdn SHARED
  $<TARGET_OBJECTS:GdnCli> $<TARGET_OBJECTS:GdnJit> $<TARGET_OBJECTS:GdnOpt>
  $<TARGET_OBJECTS:GdnRuntime>)
add_library(gdn::jit ALIAS gdn)
target_link_libraries(gdn PRIVATE GdnCli GdnJit GdnOpt)
# It is never unloaded, since its worker threads would outlive its code.
target_link_options(gdn PRIVATE LINKER:-z,nodelete
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/Exports.map)
# A sanitizer's functions are in the executable.
target_link_options(gdn PRIVATE $<$<NOT:$<CONFIG:Sanitize>>:LINKER:--no-undefined>)
set_target_properties(gdn PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/Exports.map)
target_sources(gdn PRIVATE OldGlibc.cpp)
