llvm_map_components_to_libnames(native nativecodegen)
gdn_add_library(GdnCpuBackEnd MLIR
  CodeGen.cpp
  ExpandMath.cpp
  LowerToLlvm.cpp
  Pipeline.cpp
  LINK GdnTarget GdnTileToVector
       MLIRArithToLLVM MLIRControlFlowToLLVM MLIRFuncToLLVM MLIRMathToLLVM
       MLIRMemRefToLLVM MLIRSCFToControlFlow MLIRVectorToLLVM MLIRTransforms
       MLIRBuiltinToLLVMIRTranslation MLIRLLVMToLLVMIRTranslation
       LLVMPasses ${native})
