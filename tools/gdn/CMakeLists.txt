# The target `gdn` is the shared library.
add_executable(gdn-cli CommandLine.cpp FlopsOptions.cpp Options.cpp gdn.cpp)
target_link_libraries(gdn-cli PRIVATE gdn Boost::program_options)
set_target_properties(gdn-cli PROPERTIES OUTPUT_NAME gdn BUILD_RPATH_USE_ORIGIN ON)
