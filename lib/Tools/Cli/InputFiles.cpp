#include "InputFiles.h"

#include "Files.h"

#include "gdn/Tensors/Npy.h"

#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/ADT/StringExtras.h"

using namespace gdn;
using namespace gdn::cli;

Element cli::toElement(DType type) {
  return parseElement(getName(type)).value();
}

InputFiles::InputFiles(std::string path,
                       const std::map<std::string, std::string> &npyPaths)
    : safetensorsPath(std::move(path)) {
  if (!safetensorsPath.empty())
    safetensors = valueOrBlame(
        safetensorsPath, SafetensorsFile::parse(readFile(safetensorsPath)));
  for (const auto &[name, file] : npyPaths)
    bound.emplace(
        name, Loaded{file, valueOrBlame(
                               file, parseNpy(readFile(file)->getBuffer()))});
}

std::vector<std::string> InputFiles::getPaths() const {
  std::vector<std::string> paths;
  if (safetensors)
    paths.push_back(safetensorsPath);
  for (const Loaded &loaded : llvm::make_second_range(bound))
    paths.push_back(loaded.path);
  return paths;
}

/// A checkpoint has hundreds of names, so a long list is cut.
static std::string quote(llvm::ArrayRef<std::string> names) {
  constexpr size_t kMostShown = 12;
  if (names.empty())
    return "nothing";
  std::string list =
      "'" + llvm::join(names.take_front(kMostShown), "', '") + "'";
  if (names.size() > kMostShown)
    list += " and " + std::to_string(names.size() - kMostShown) + " more";
  return list;
}

void InputFiles::checkNames(llvm::ArrayRef<TensorSpec> specs) const {
  auto wanted = llvm::map_to_vector(
      specs, [](const TensorSpec &spec) { return spec.name; });
  for (const std::string &name : llvm::make_first_range(bound))
    if (!llvm::is_contained(wanted, name))
      throw Error(ErrorKind::InvalidArgument, "--input names '" + name +
                                                  "', but the program takes " +
                                                  quote(wanted));

  auto missing = llvm::filter_to_vector(wanted, [&](const std::string &name) {
    return !bound.contains(name) &&
           !(safetensors && safetensors->contains(name));
  });
  if (missing.empty())
    return;
  throw Error(ErrorKind::InvalidArgument,
              "missing input " + quote(missing) + ": " +
                  (safetensors ? safetensorsPath + " holds " +
                                     quote(safetensors->getNames())
                               : "give each with --input NAME=X.npy"));
}

InputFiles::Loaded InputFiles::load(const std::string &name) {
  if (auto node = bound.extract(name))
    return std::move(node.mapped());
  return {safetensorsPath,
          valueOrBlame(safetensorsPath, safetensors.value().read(name))};
}

static bool fits(llvm::ArrayRef<int64_t> shape, const TensorSpec &spec) {
  return llvm::equal(shape, spec.shape, [](int64_t size, int64_t wanted) {
    return wanted == kDynamicSize || size == wanted;
  });
}

std::vector<HostTensor> InputFiles::take(llvm::ArrayRef<TensorSpec> specs,
                                         bool cast) && {
  checkNames(specs);
  std::vector<HostTensor> tensors;
  for (const TensorSpec &spec : specs) {
    auto [path, tensor] = load(spec.name);
    std::string culprit = "'" + spec.name + "' in " + path;
    Element wanted = toElement(spec.dtype);
    bool convertible = fits(tensor.getShape(), spec) &&
                       isFloat(wanted) == isFloat(tensor.getElement());
    if (!convertible || (tensor.getElement() != wanted && !cast))
      throw Error(ErrorKind::InvalidArgument,
                  culprit + " is " + tensor.describe() +
                      ", but the program takes " + describeShape(spec.shape) +
                      " " + getName(spec.dtype) +
                      (convertible ? "; --cast converts it" : ""));
    tensors.push_back(tensor.getElement() == wanted
                          ? std::move(tensor)
                          : valueOrBlame(culprit, tensor.convertTo(wanted)));
  }
  return tensors;
}
