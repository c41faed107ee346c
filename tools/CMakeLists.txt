add_subdirectory(gdn)
add_subdirectory(gdn-opt)
add_subdirectory(gdn-tblgen)
