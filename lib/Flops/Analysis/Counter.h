// What the analysis knows of each value, and where ops report their cost.

#ifndef GDN_LIB_FLOPS_ANALYSIS_COUNTER_H
#define GDN_LIB_FLOPS_ANALYSIS_COUNTER_H

#include "gdn/Flops/Analysis.h"

#include "mlir/IR/Operation.h"

namespace gdn::flops {

using Sizes = llvm::SmallVector<Formula, 4>;

/// The elements of the entry's `argument`, and then `last` if there is one.
struct Table {
  auto tie() const { return std::tie(argument, count, last); }
  bool operator==(const Table &other) const { return tie() == other.tie(); }
  bool operator<(const Table &other) const { return tie() < other.tie(); }

  unsigned argument = 0;
  /// Of the argument's elements.
  Formula count;
  std::optional<Formula> last;
};

/// What is absent here is unknown.
struct Fact {
  auto tie() const {
    return std::tie(sizes, integer, table, view, needsGradient);
  }
  bool operator<(const Fact &other) const { return tie() < other.tie(); }

  Sizes sizes;
  /// Of a scalar. An i1 is 0 or 1.
  std::optional<Formula> integer;
  std::optional<Table> table;
  /// Of a memref: an index into Counter::getViews.
  std::optional<unsigned> view;
  bool needsGradient = false;
};

/// A buffer, or a part of one.
struct View {
  /// The view that is the whole buffer.
  unsigned buffer = 0;
  Formula bytes;
};

enum class Measure : uint8_t {
  // Of a part.
  Forward,
  Training,
  // Of the whole.
  Executed,
  TensorCore,
  // Of a view, in bytes.
  Read,
  Written,
  // Sums of unknowns, which keep a total from looking complete.
  UnknownModel,
  UnknownBytes,
};

/// The cost of some code.
class Tally {
public:
  struct Key {
    bool operator==(const Key &) const = default;

    Measure measure;
    Kind kind = {};
    unsigned view = 0;
    std::string label;
  };

  void add(const Key &key, const Formula &amount);
  void add(const Tally &other);
  Formula get(const Key &key) const;

  /// In the order in which they first came.
  std::vector<std::pair<Key, Formula>> entries;
};

class Counter {
public:
  Counter(Formulas &formulas, Convention convention)
      : atoms(formulas.atoms), convention(convention), formulas(formulas) {}

  Atoms &atoms;
  const Convention convention;

  // What is known of values. None of these fails: they give unknowns.

  const Fact &get(mlir::Value value);
  Formula getSize(mlir::Value value, unsigned dim);
  Formula getInteger(mlir::OpFoldResult value);
  /// `index` is row-major. `otherwise` stands in for elements that the caller
  /// cannot read.
  Formula getElement(mlir::Value table, const Formula &index,
                     std::optional<Formula> otherwise = std::nullopt);
  /// Between the entries `index` and `index + 1`.
  Formula getLength(mlir::Value edges, const Formula &index);
  /// Whether any of `values`, which may be null, needs a gradient.
  bool needsGradient(llvm::ArrayRef<mlir::Value> values);

  void set(mlir::Value value, Fact fact) { facts[value] = std::move(fact); }
  /// Takes the dynamic sizes of `value`, which may be null, from `leading`.
  void setSizes(mlir::Value value, llvm::ArrayRef<Formula> leading);
  void setInteger(mlir::Value value, const Formula &integer);
  void setTable(mlir::Value value, std::optional<Table> table);
  /// Makes a memref whose sizes are set a part of `whole`, or else a buffer.
  void setView(mlir::Value memory, mlir::Value whole = {});

  /// Notes what an argument of the entry seems to hold: any with the batch size
  /// and length of `tensor`, or the one that `table`, which may be null, is.
  /// Batch prevails over Tokens, and `gdn.holds` over all.
  void noteTokens(mlir::Value tensor, Holds holds);
  void noteTable(mlir::Value table, Holds holds);

  // Loops.

  using Body = llvm::function_ref<Formula(const Formula &variable)>;
  Formula sum(const Formula &count, Body body);
  Formula search(const Formula &count, Body holds);

  // Costs.

  /// Model FLOPs, and those that training adds to them.
  void addProducts(Kind kind, const Formula &forward, const Formula &gradients);
  void addExecuted(const Formula &executed, const Formula &tensorCore);
  /// `measure` is Read or Written.
  void addAccess(Measure measure, mlir::Value memory, const Formula &elements);
  void addUnknownModel(const Formula &unknown);
  void addUnknownExecution(const Formula &unknown);

  llvm::ArrayRef<View> getViews() const { return views; }

  // The state of the walk.

  /// Of the op that is being counted.
  Tally tally;
  /// How many loops and grid axes enclose that op.
  unsigned depth = 0;
  /// Along each axis of the running launch.
  Sizes programIds;
  /// What a `tile.edges` workspace would hold.
  std::optional<Table> checkedBoundaries;
  /// The entry's arguments.
  llvm::ArrayRef<mlir::BlockArgument> arguments;

private:
  Formula unknown(llvm::StringRef property, mlir::Value value);
  Formula limit(const Formula &formula, mlir::Value value);

  Formulas &formulas;
  llvm::DenseMap<mlir::Value, Fact> facts;
  std::vector<View> views;
};

/// As in "'gdn.linear' at model.mlir:3:8".
std::string describe(mlir::Operation *op);

} // namespace gdn::flops

#endif // GDN_LIB_FLOPS_ANALYSIS_COUNTER_H
