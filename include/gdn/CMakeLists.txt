function(gdn_dialect Name name)
  set(outputs)
  foreach(part IN ITEMS Dialect Ops ${ARGN})
    set(generator_Dialect "-dialect=${name} -gen-dialect")
    set(generator_Ops "-op-include-regex=^${name}[.] -gen-op")
    set(generator_Enums "-gen-enum")
    set(generator_Attrs "-attrdefs-dialect=${name} -gen-attrdef")
    set(generator_Types "-typedefs-dialect=${name} -gen-typedef")
    set(generator_Interfaces "-gen-op-interface")
    list(APPEND outputs ${Name}${part}.h.inc "${generator_${part}}-decls"
                        ${Name}${part}.cpp.inc "${generator_${part}}-defs")
  endforeach()
  gdn_tablegen(Dialect/${Name}/IR/${Name}Ops.td ${outputs})
endfunction()

# gdn_passes(folder Name) generates folder/Passes.h.inc, with registerNamePasses.
function(gdn_passes folder name)
  gdn_tablegen(${folder}/Passes.td Passes.h.inc "-gen-pass-decls -name ${name}")
endfunction()

gdn_dialect(Gdn gdn Enums Attrs)
gdn_tablegen(Dialect/Gdn/IR/GdnInterfaces.td GdnInterfaces.h.inc -gen-op-interface-decls
                                             GdnInterfaces.cpp.inc -gen-op-interface-defs)
gdn_dialect(Tile tile Enums Interfaces)
gdn_dialect(TileGpu tilegpu Attrs Types Interfaces)
gdn_passes(Conversion/TileToVector TileToVector)
gdn_passes(Target/Cpu CpuTarget)

gdn_tablegen(Flops/Analysis/Interface.td Interface.h.inc -gen-op-interface-decls
                                         Interface.cpp.inc -gen-op-interface-defs)
gdn_passes(Flops/Analysis Flops)
gdn_passes(Target/Host Host)
gdn_passes(Conversion/GdnToTile GdnToTile)
gdn_passes(Dialect/Gdn/Transforms Gdn)
gdn_passes(Dialect/Tile/Transforms Tile)
gdn_passes(Dialect/TileGpu/Transforms TileGpu)
gdn_passes(Conversion/TileToTileGpu TileToTileGpu)
gdn_passes(Conversion/TileGpuToEmitC TileGpuToEmitC)
