add_executable(gdn-tblgen Main.cpp)
target_link_libraries(gdn-tblgen PRIVATE LLVMTableGen)
# It runs once in a build. LLVM's archives have no sanitizers, which must match.
target_compile_options(gdn-tblgen PRIVATE -O0 -fno-sanitize=all)
target_link_options(gdn-tblgen PRIVATE -fno-sanitize=all)
