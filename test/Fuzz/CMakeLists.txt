# In the usual build these link libraries that are not instrumented, and
# seeds.test keeps them working. scripts/fuzz.sh makes the build that finds
# faults.

add_library(GdnFuzzer OBJECT Fuzzer.cpp)

# gdn_add_fuzzer(name source... LINK library...) builds build/fuzzers/<name>.
# A source under lib/ is named if its library would bring MLIR along.
function(gdn_add_fuzzer name)
  cmake_parse_arguments(ARG "" "" "LINK" ${ARGN})
  add_executable(fuzz-${name} ${ARG_UNPARSED_ARGUMENTS})
  target_include_directories(fuzz-${name} PRIVATE ${PROJECT_SOURCE_DIR}/lib)
  target_link_libraries(fuzz-${name} PRIVATE GdnFuzzer ${ARG_LINK})
  target_compile_options(fuzz-${name} PRIVATE -fsanitize=fuzzer-no-link $<$<CONFIG:Release>:-O0>)
  target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
  set_target_properties(fuzz-${name} PROPERTIES
    OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fuzzers)
endfunction()

set(lib ${PROJECT_SOURCE_DIR}/lib)
gdn_add_fuzzer(cache-entry CacheEntry.cpp ${lib}/Runtime/Cache/Entry.cpp LINK LLVMSupport)
gdn_add_fuzzer(config Config.cpp ${lib}/Flops/Import/Config.cpp ${lib}/Flops/Import/Decoder.cpp
  ${lib}/Flops/Import/Families.cpp ${lib}/Flops/Import/Towers.cpp LINK GdnFiles)
gdn_add_fuzzer(ir-text IrText.cpp ${lib}/Compiler/TextLimits.cpp LINK GdnFiles)
gdn_add_fuzzer(lengths Lengths.cpp ${lib}/Tools/Cli/RowsFile.cpp LINK GdnFiles)
gdn_add_fuzzer(npy Npy.cpp LINK GdnTensors)
gdn_add_fuzzer(ptx Ptx.cpp LINK GdnEmulator)
gdn_add_fuzzer(safetensors Safetensors.cpp LINK GdnTensors)
