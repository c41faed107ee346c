gdn_add_library(GdnCli
  CacheCommand.cpp
  DoctorCommand.cpp
  Files.cpp
  InputFiles.cpp
  Invocation.cpp
  ProgramText.cpp
  Report.cpp
  RunCommand.cpp
  LINK GdnCompiler GdnJit GdnReference GdnRuntime MLIRParser)
add_dependencies(GdnCli GdnGenerated)
target_compile_definitions(GdnCli PRIVATE GDN_VERSION="${PROJECT_VERSION}")
