# Finds LLVM, MLIR, Boost and DLPack, and arranges for static linking: PyTorch
# users also load Triton's LLVM, so ours must be private to libgdn.

find_package(MLIR REQUIRED CONFIG HINTS /usr/lib/llvm-22/lib/cmake/mlir)
if(NOT LLVM_VERSION_MAJOR EQUAL 22)
  message(FATAL_ERROR "gdnjit needs MLIR 22, but ${MLIR_DIR} has ${LLVM_VERSION}")
endif()
list(APPEND CMAKE_MODULE_PATH ${MLIR_CMAKE_DIR} ${LLVM_CMAKE_DIR})
include(TableGen)
include(AddLLVM)
include(AddMLIR)

find_package(Threads REQUIRED)
option(Boost_USE_STATIC_LIBS "Link Boost statically" ON)
find_package(Boost REQUIRED CONFIG COMPONENTS program_options)
find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED)

# Distributions point MLIR's archives at the shared LLVM. Point them at the
# archives; whoever needs more than LLVMSupport names it.
get_property(libraries GLOBAL PROPERTY MLIR_ALL_LIBS)
foreach(library IN LISTS libraries)
  get_target_property(links ${library} INTERFACE_LINK_LIBRARIES)
  if(links)
    list(TRANSFORM links REPLACE "^LLVM$" "LLVMSupport")
    set_target_properties(${library} PROPERTIES INTERFACE_LINK_LIBRARIES "${links}")
  endif()
endforeach()

# Nothing that we call uses Z3, and the bundle may not count on a shared zstd.
get_target_property(links LLVMSupport INTERFACE_LINK_LIBRARIES)
list(FILTER links EXCLUDE REGEX "libz3")
if(TARGET zstd::libzstd_static)
  list(TRANSFORM links REPLACE "libzstd_shared" "libzstd_static")
endif()
set_target_properties(LLVMSupport PROPERTIES INTERFACE_LINK_LIBRARIES "${links}")
