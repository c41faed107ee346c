// What an op says about its operands and results. gdn-tblgen makes the table of
// gdn/Signature/Signature.h from it, and all other layers read that.

#ifndef GDN_DIALECT_GDN_IR_SIGNATURE_TD
#define GDN_DIALECT_GDN_IR_SIGNATURE_TD

include "mlir/IR/OpBase.td"

defvar Gdn_Floats = [BF16, F16, F32];
/// By the name of its `DType`.
def U8 : UI<8>;

/// `kind_` is a `signature::Kind`. `dims_` is as in "B T D": dimensions of one
/// name have one size. B is the batch, T its tokens, N its sequences, and P the
/// states of a pool, which are N without `slots`. `alias` is what C++ and
/// Python call the value, if not by its name in the op.
class Gdn_Field<string kind_, string dims_, string alias, list<Type> types> {
  string kind = kind_;
  string dims = dims_;
  string publicName = alias;
  list<Type> elements = types;
  /// They follow `dims`, either in all of an op's values that list some or in none.
  string optionalDims = "";
  /// Its gradient is a sum that cancels, so `--check` allows it more error.
  bit isGate = 0;
  /// Its type has the op's mode as its encoding.
  bit carriesMode = 0;
  /// A scalar that is absent is this dimension's size to the power of -1/2.
  string rootOf = "";
}

class Gdn_Rank<string dims> {
  list<int> ranks = [!add(!sub(!size(dims), !size(!subst(" ", "", dims))), 1)];
}

class Gdn_Tensor<string kind, string dims, string alias = "", list<Type> types = Gdn_Floats>
    : TensorRankOf<types, Gdn_Rank<dims>.ranks>, Gdn_Field<kind, dims, alias, types>;

class Gdn_Variable<string dims, string alias = ""> : Gdn_Tensor<"Variable", dims, alias>;
class Gdn_Parameter<string dims> : Gdn_Tensor<"Parameter", dims>;
class Gdn_Output<string dims, string alias = "", list<Type> types = Gdn_Floats>
    : Gdn_Tensor<"Output", dims, alias, types>;
/// `alias` is "d" and the public name of the forward op's result.
class Gdn_Gradient<string dims, string alias, list<Type> types = Gdn_Floats>
    : Gdn_Tensor<"Gradient", dims, alias, types>;
class Gdn_Integers<string dims> : Gdn_Tensor<"Integers", dims, "", [I32, I64]>;
class Gdn_Pool<string dims, list<Type> types = Gdn_Floats>
    : MemRefRankOf<types, Gdn_Rank<dims>.ranks>, Gdn_Field<"Pool", dims, "", types>;
def Gdn_Boundaries : Gdn_Tensor<"Boundaries", "N+1", "", [I32, I64]>;
class Gdn_Scalar : F<32>, Gdn_Field<"Scalar", "", "", [F32]>;
/// An attribute, so a program is compiled for its value.
def Gdn_Constant : OptionalAttr<F32Attr>;
def Gdn_Count : DefaultValuedOptionalAttr<I32Attr, "0">;
def Gdn_Scale : Gdn_Scalar { let rootOf = "K"; }

/// The size of `dim_` is at least `least_` more than that of `base_`, or than 0.
/// In `message_`, `{X}` stands for the size of X, and `{source}`, `{least}` and
/// `{most}` for the operand that gave the size and for the two bounds.
class Gdn_Limit<string dim_, int least_, int most_, string message_, string base_ = ""> {
  string dim = dim_;
  int least = least_;
  int most = most_;
  string message = message_;
  string base = base_;
  string divisor = "";
}

class Gdn_Multiple<string dim, string of, string message> : Gdn_Limit<dim, 1, 16777216, message> {
  let divisor = of;
}

class Gdn_Signature {
  /// The dimensions that may be left to run time.
  string dynamicDims = "B T N P N+1";
  list<Gdn_Limit> limits = [];
  /// With the flag `swapFlag`, these two change places wherever they come last.
  string swappedDims = "";
  string swapFlag = "";
  /// Whether `segment` in its `#gdn.determinism` has an effect.
  bit hasSegments = 0;
  /// The mnemonic of the op that gives its gradients.
  string backward = "";
}

class Gdn_Trait<string name> : NativeOpTrait<name> { let cppNamespace = "::gdn"; }

#endif // GDN_DIALECT_GDN_IR_SIGNATURE_TD
