// How an op answers for its own cost.

#ifndef GDN_FLOPS_ANALYSIS_INTERFACE_TD
#define GDN_FLOPS_ANALYSIS_INTERFACE_TD

include "mlir/IR/OpBase.td"

def CountableOpInterface : OpInterface<"CountableOpInterface"> {
  let cppNamespace = "::gdn::flops";
  let description = [{
    An op whose FLOPs and bytes follow from its operands' sizes. Every `gdn` op
    has it, and every `tile` op but a kernel and its launch.
  }];
  let methods = [
    InterfaceMethod<[{
      Tells `counter` what one execution costs, and what the results' dynamic
      sizes and integer values are.
    }], "void", "count", (ins "::gdn::flops::Counter &":$counter)>
  ];
}

#endif // GDN_FLOPS_ANALYSIS_INTERFACE_TD
