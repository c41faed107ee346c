// What groups of gdn ops share, so that verifiers and builders are written once.

#ifndef GDN_DIALECT_GDN_IR_GDNINTERFACES_TD
#define GDN_DIALECT_GDN_IR_GDNINTERFACES_TD

include "mlir/IR/OpBase.td"

class Gdn_Getter<string type, string name> : InterfaceMethod<"", type, name>;
class Gdn_TensorGetter<string name>
    : Gdn_Getter<"::mlir::TypedValue<::mlir::RankedTensorType>", name>;
/// For an operand that some of the ops never have.
class Gdn_OptionalGetter<string name>
    : InterfaceMethod<"", "::mlir::TypedValue<::mlir::RankedTensorType>", name, (ins), "",
                      "return {};">;

def Gdn_OperatorInterface : OpInterface<"Operator"> {
  let cppNamespace = "::gdn";
  let description = "Any gdn op. Its first operand has the shape `[B, T, ...]`.";
  let methods = [
    Gdn_Getter<"::gdn::DeterminismAttr", "getDeterminism">,
    Gdn_Getter<"::gdn::ScheduleAttr", "getScheduleAttr">,
    InterfaceMethod<"", "void", "setScheduleAttr", (ins "::gdn::ScheduleAttr":$schedule)>,
    Gdn_OptionalGetter<"getCuSeqlens">
  ];
}

def Gdn_ConvInterface : OpInterface<"ConvOperator", [Gdn_OperatorInterface]> {
  let cppNamespace = "::gdn";
  let description = "The causal convolution, its update or its backward.";
  let methods = [
    Gdn_TensorGetter<"getInput">, Gdn_TensorGetter<"getWeight">, Gdn_TensorGetter<"getBias">,
    Gdn_OptionalGetter<"getInitialState">, Gdn_Getter<"bool", "getSilu">
  ];
  let extraSharedClassDeclaration = [{
    int64_t getChannels() { return $_op.getWeight().getType().getDimSize(0); }
    int64_t getWidth() { return $_op.getWeight().getType().getDimSize(1); }
  }];
}

def Gdn_DeltaRuleInterface : OpInterface<"DeltaRuleOperator", [Gdn_OperatorInterface]> {
  let cppNamespace = "::gdn";
  let description = "Any form of the gated delta rule, or its backward.";
  let verify = "return ::gdn::verifyDeltaRule($_op);";
  let methods = !foreach(name, ["Q", "K", "V", "G", "Beta", "ALog", "DtBias", "InitialState"],
                         Gdn_TensorGetter<"get" # name>)
              # !foreach(name, ["QkL2norm", "BetaSigmoid", "AllowNegEigval", "StateVFirst"],
                         Gdn_Getter<"bool", "get" # name>)
              # [Gdn_Getter<"::mlir::TypedValue<::mlir::FloatType>", "getScale">,
                 Gdn_Getter<"::mlir::FloatAttr", "getLowerBoundAttr">];
  let extraSharedClassDeclaration = [{
    int64_t getKeyHeads() { return $_op.getK().getType().getDimSize(2); }
    int64_t getKeySize() { return $_op.getK().getType().getDimSize(3); }
    int64_t getValueHeads() { return $_op.getV().getType().getDimSize(2); }
    int64_t getValueSize() { return $_op.getV().getType().getDimSize(3); }
    /// Whether each key channel has its own gate, as in Kimi Delta Attention.
    bool hasChannelGates() { return $_op.getG().getType().getRank() == 4; }
  }];
}

def Gdn_NormInterface : OpInterface<"NormOperator", [Gdn_OperatorInterface]> {
  let cppNamespace = "::gdn";
  let description = "A norm along the last dimension of `[B, T, H, D]`, or its backward.";
  let methods = [
    Gdn_TensorGetter<"getInput">, Gdn_Getter<"::mlir::TypedValue<::mlir::FloatType>", "getEps">
  ];
  let extraSharedClassDeclaration = [{
    static constexpr double kDefaultEps = 1e-6;
    int64_t getHeads() { return $_op.getInput().getType().getDimSize(2); }
    int64_t getSize() { return $_op.getInput().getType().getDimSize(3); }
  }];
}

#endif // GDN_DIALECT_GDN_IR_GDNINTERFACES_TD
