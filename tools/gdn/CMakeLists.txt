# The target `gdn` is the shared library.
add_executable(gdn-cli gdn.cpp)
target_link_libraries(gdn-cli PRIVATE gdn)
set_target_properties(gdn-cli PROPERTIES OUTPUT_NAME gdn BUILD_RPATH_USE_ORIGIN ON)
