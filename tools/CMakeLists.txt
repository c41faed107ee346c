add_subdirectory(gdn)
add_subdirectory(gdn-opt)
