# Embed templates/, so that nothing outside the cache key can be included.
file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/templates/*.cuh)
add_custom_command(OUTPUT DeviceHeaders.cpp
  COMMAND ${CMAKE_COMMAND} "-DHEADERS=${headers}" -DOUTPUT=DeviceHeaders.cpp
          -P ${PROJECT_SOURCE_DIR}/cmake/EmbedHeaders.cmake
  DEPENDS ${headers} ${PROJECT_SOURCE_DIR}/cmake/EmbedHeaders.cmake
  VERBATIM)

gdn_add_library(GdnNvrtc
  ${CMAKE_CURRENT_BINARY_DIR}/DeviceHeaders.cpp
  FindNvrtc.cpp
  Nvrtc.cpp
  LINK GdnTarget ${CMAKE_DL_LIBS})

gdn_add_library(GdnCudaBackEnd MLIR
  CudaBackEnd.cpp
  LINK GdnNvrtc GdnTileGpuToEmitC GdnTileGpuTransforms GdnTileToTileGpu MLIRTargetCpp MLIRTransforms)
