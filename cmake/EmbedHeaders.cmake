# Writes OUTPUT, which defines gdn::getDeviceHeaders with the files in HEADERS.

set(entries "")
foreach(header IN LISTS HEADERS)
  get_filename_component(name ${header} NAME)
  file(READ ${header} text)
  string(APPEND entries "    {\"${name}\", R\"embedded(${text})embedded\"},\n")
endforeach()

file(WRITE ${OUTPUT} "#include \"gdn/Target/Cuda/CudaSource.h\"

static constexpr gdn::DeviceHeader kHeaders[] = {
${entries}};

llvm::ArrayRef<gdn::DeviceHeader> gdn::getDeviceHeaders() { return kHeaders; }
")
