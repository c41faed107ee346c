gdn_add_library(GdnTensors
  HostTensor.cpp
  Npy.cpp
  Safetensors.cpp
  LINK LLVMSupport)
