#include "Attributes.h"

#include "Counter.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace gdn::flops {

/// In the order of Holds, from Tokens on.
static constexpr StringRef kHoldsNames[] = {
    "tokens", "batch", "documents",    "patches",
    "images", "tiles", "image_tokens", "image_spans"};

static Holds parseHolds(Attribute attribute) {
  auto text = dyn_cast_if_present<StringAttr>(attribute);
  const StringRef *name = llvm::find(kHoldsNames, text ? text.strref() : "");
  return name == std::end(kHoldsNames) ? Holds::Other
                                       : Holds(name - kHoldsNames + 1);
}

static std::optional<ImageLayout> parseImageLayout(Attribute attribute) {
  constexpr int64_t kMaxPixels = 1 << 20;
  auto fields = dyn_cast_if_present<DictionaryAttr>(attribute);
  if (!fields)
    return std::nullopt;
  ImageLayout layout;
  for (NamedAttribute field : fields) {
    int64_t *member = StringSwitch<int64_t *>(field.getName())
                          .Case("patch", &layout.patch)
                          .Case("merge", &layout.merge)
                          .Case("side", &layout.side)
                          .Case("tile", &layout.tile)
                          .Default(nullptr);
    auto number = dyn_cast<IntegerAttr>(field.getValue());
    if (!member || !number || !number.getValue().isStrictlyPositive() ||
        number.getValue().sgt(kMaxPixels))
      return std::nullopt;
    *member = number.getValue().getSExtValue();
  }
  int64_t least = layout.patch * layout.merge;
  if (least == 0 || (layout.side && layout.tile) ||
      (layout.side + layout.tile > 0 && layout.side + layout.tile < least))
    return std::nullopt;
  return layout;
}

/// Each returns what is wrong, or nothing.
static std::string checkOnOp(Operation *op, NamedAttribute attribute) {
  bool isFunction = isa<FunctionOpInterface>(op);
  if (attribute.getName() == kPartAttr) {
    auto label = dyn_cast<StringAttr>(attribute.getValue());
    return label && !label.empty() ? "" : "must be a string, and not empty";
  }
  if (attribute.getName() == kFrozenAttr && !isFunction)
    return isa<UnitAttr>(attribute.getValue()) ? "" : "takes no value";
  if (attribute.getName() != kImagesAttr || !isFunction)
    return isFunction ? "is not known; a function takes gdn.part and gdn.images"
                      : "is not known; an op takes gdn.part and gdn.frozen";
  if (parseImageLayout(attribute.getValue()))
    return "";
  return "needs a positive 'patch', and may have 'merge' and a 'side' or "
         "'tile' of at least their product";
}

static std::string checkOnArgument(FunctionOpInterface function,
                                   unsigned position,
                                   NamedAttribute attribute) {
  if (attribute.getName() == kFrozenAttr)
    return isa<UnitAttr>(attribute.getValue()) ? "" : "takes no value";
  if (attribute.getName() != kHoldsAttr)
    return "is not known; an argument takes gdn.holds and gdn.frozen";
  Holds holds = parseHolds(attribute.getValue());
  if (holds == Holds::Other)
    return "must be one of " + llvm::join(ArrayRef(kHoldsNames), ", ");
  if (holds >= Holds::Patches && !function->hasAttr(kImagesAttr))
    return "needs gdn.images on the function";

  auto type = dyn_cast<ShapedType>(function.getArgumentTypes()[position]);
  int64_t rank = type && type.hasRank() ? type.getRank() : 0;
  bool isInteger = rank > 0 && type.getElementType().isInteger();
  if (holds == Holds::Documents || holds == Holds::Images)
    return isInteger && rank == 1 ? "" : "needs a vector of integers";
  if (holds == Holds::ImageSpans)
    return isInteger && rank == 2 && type.getDimSize(1) == 2
               ? ""
               : "needs integers of the shape [M, 2]";
  if (holds == Holds::Batch)
    return rank >= 2 ? "" : "needs the shape [B, T, ...]";
  return rank >= 1 ? "" : "needs a ranked tensor";
}

llvm::Error checkAttributes(Operation *root) {
  std::string message;
  auto report = [&](Operation *op, NamedAttribute attribute, const Twine &place,
                    function_ref<std::string()> check) {
    StringRef name = attribute.getName();
    if (!message.empty() || !name.starts_with("gdn."))
      return;
    if (std::string fault = check(); !fault.empty())
      message = (name + " on " + place + describe(op) + " " + fault).str();
  };
  root->walk([&](Operation *op) {
    for (NamedAttribute attribute : op->getDiscardableAttrs())
      report(op, attribute, "", [&] { return checkOnOp(op, attribute); });
    auto function = dyn_cast<FunctionOpInterface>(op);
    for (unsigned i = 0; function && i < function.getNumArguments(); ++i)
      for (NamedAttribute attribute : function.getArgAttrs(i))
        report(op, attribute, "argument " + Twine(i) + " of ",
               [&] { return checkOnArgument(function, i, attribute); });
  });
  if (message.empty())
    return llvm::Error::success();
  return llvm::createStringError(message);
}

Holds getHolds(func::FuncOp function, unsigned argument) {
  return parseHolds(function.getArgAttr(argument, kHoldsAttr));
}

std::optional<ImageLayout> getImageLayout(func::FuncOp function) {
  return parseImageLayout(function->getAttr(kImagesAttr));
}

} // namespace gdn::flops
