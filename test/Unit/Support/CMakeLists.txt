# An object library, so that its libc functions always replace the real ones.
add_library(GdnTestSupport OBJECT Interpose.cpp)
target_include_directories(GdnTestSupport INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_options(GdnTestSupport PRIVATE -U_FORTIFY_SOURCE)

# Put build/unit/mock on LD_LIBRARY_PATH to use it as the driver.
add_library(GdnMockDriver SHARED MockDriver.cpp)
target_link_libraries(GdnMockDriver PRIVATE GdnRuntime)
target_link_options(GdnMockDriver PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(GdnMockDriver PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/unit/mock)
