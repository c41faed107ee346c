// Fetches the memory of a loop's next accesses, or of the next program, into
// the cache.
//
// A tile's rows are short and pages apart, which the processor's own prefetcher
// does not follow. A burst of prefetches would stall just as the loads do, so
// the rows are handed to *hosts*, ops that request a few cache lines with each
// block that they compute.

#include "Elementwise.h"
#include "KernelLowering.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

#include <numeric>

using namespace mlir;
using namespace gdn;
using namespace gdn::cpu;

/// The most lines of a window that one step requests: about as many misses as a
/// core keeps in flight. A host too small for its window leaves the rest.
static constexpr int64_t kMostLines = 16;
/// A window is shared out between hosts in multiples of so many rows.
static constexpr int64_t kRowsAtOnce = 8;
/// A stream's iteration is shorter than a trip to memory, so it asks this many
/// lines ahead.
static constexpr int64_t kStreamLead = 256;

/// The work behind which `op` can hide the wait for memory, or zero if it is no
/// host in a loop.
static int64_t getCover(Operation *op) {
  if (auto dot = dyn_cast<tile::DotOp>(op))
    return dot.getType().getNumElements() * getShape(dot.getRhs()).front();
  if (auto store = dyn_cast<tile::StoreOp>(op))
    return store.getTileType().getNumElements();
  return 0;
}

/// It never faults, so the address need not be valid.
static void prefetch(Emitter &emit, Value address, bool isSoon = false) {
  constexpr uint32_t kRead = 0, kSecondLevel = 2, kFirstLevel = 3, kData = 1;
  LLVM::Prefetch::create(emit, address, kRead,
                         isSoon ? kFirstLevel : kSecondLevel, kData);
}

static bool isArithmetic(Operation *op) {
  return op && isa<arith::ArithDialect>(op->getDialect()) && isPure(op);
}

/// What `scalar` will be, or null if one of its sources is not known.
Value KernelLowering::predict(Value scalar, Forecast &forecast) {
  if (auto found = forecast.known.find(scalar); found != forecast.known.end())
    return found->second;
  Operation *op = scalar.getDefiningOp();
  if (!isArithmetic(op) || !forecast.scope->isAncestor(op))
    return forecast.getSource(scalar);
  Values operands;
  for (Value operand : op->getOperands())
    operands.push_back(predict(operand, forecast));
  return forecast.known[scalar] = llvm::is_contained(operands, Value())
                                      ? nullptr
                                      : emitElementwise(emit, op, operands);
}

std::optional<KernelLowering::Prefetch>
KernelLowering::getWindow(tile::AccessOpInterface access, ValueRange offsets) {
  MemRefType memory = access.getMemory().getType();
  int64_t elementBytes = memory.getElementTypeBitWidth() / 8;
  Prefetch window{getAddress(access.getMemory(), offsets), emit.index(0)};
  // Only a memref's last dimension is taken to be contiguous.
  for (auto [dimension, size] :
       llvm::zip(access.getAlong(), access.getTileType().getShape())) {
    if (dimension == memory.getRank() - 1) {
      window.linesPerRow =
          llvm::divideCeilSigned(size * elementBytes, kCacheLine);
    } else if (window.rows == 1) {
      window.rows = size;
      window.rowBytes = emit.mul(
          memories.at(access.getMemory()).strides[dimension], elementBytes);
    } else {
      return std::nullopt;
    }
  }
  return window;
}

std::optional<KernelLowering::Prefetch>
KernelLowering::foresee(tile::AccessOpInterface access, scf::ForOp loop,
                        int64_t iterations) {
  Value counter =
      emit.add(scalars.lookup(loop.getInductionVar()),
               emit.mul(scalars.lookup(loop.getStep()), iterations));
  Forecast forecast{loop, nullptr};
  auto getSource = [&](Value value) -> Value {
    if (loop.isDefinedOutsideOfLoop(value))
      return scalars.lookup(value);
    // An inner loop fetches for itself from its second iteration on.
    if (scf::ForOp owner = scf::getForInductionVarOwner(value))
      return owner == loop ? counter : predict(owner.getLowerBound(), forecast);
    return nullptr;
  };
  forecast.getSource = getSource;
  Values offsets;
  for (Value offset : access.getOffsets())
    offsets.push_back(predict(offset, forecast));
  if (llvm::is_contained(offsets, Value()))
    return std::nullopt;
  return getWindow(access, offsets);
}

void KernelLowering::assignRows(Operation *host, Prefetch window, int64_t first,
                                int64_t end) {
  window.rows = end - first;
  window.start = emit.advance(window.start, emit.getI8Type(),
                              emit.mul(first, window.rowBytes));
  prefetches[host].push_back(window);
}

/// The lines are requested in the order of their use and at an even pace, by
/// the hosts' work. They come as late as that allows: rows that are pages apart
/// crowd into a few of the cache's sets, and would not stay there for long.
void KernelLowering::planPrefetches(scf::ForOp loop) {
  struct Need {
    tile::AccessOpInterface access;
    Prefetch window;
    /// The lines and the work of the iteration that come before it.
    int64_t lines, work;
  };
  SmallVector<Need> needs;
  SmallVector<std::pair<Operation *, int64_t>> hostEnds;
  int64_t lines = 0, work = 0;
  auto addNeed = [&](tile::AccessOpInterface access) {
    if (std::optional<Prefetch> window = foresee(access, loop, 0)) {
      needs.push_back({access, *window, lines, work});
      lines += window->getLines();
    }
  };
  for (Operation &op : *loop.getBody()) {
    if (auto access = dyn_cast<tile::AccessOpInterface>(op))
      addNeed(access);
    else if (auto inner = dyn_cast<scf::ForOp>(op))
      llvm::for_each(inner.getOps<tile::AccessOpInterface>(), addNeed);
    if (int64_t cover = getCover(&op))
      hostEnds.emplace_back(&op, work += cover);
  }
  if (hostEnds.empty())
    return;

  // Time is counted in lines.
  int64_t lead = getStreamWidth(loop) != 0 ? kStreamLead : 0;
  for (const Need &need : needs)
    lead = std::max(lead, need.lines + need.window.getLines() -
                              need.work * lines / work);
  // Who requests a line, and how many iterations before its use.
  auto findHost = [&](int64_t line) {
    int64_t early = -llvm::divideFloorSigned(line - lead, lines);
    int64_t done = (line - lead + early * lines) * work / lines;
    auto isOver = [&](const auto &end) { return end.second <= done; };
    return std::pair(llvm::partition_point(hostEnds, isOver)->first, early);
  };
  for (const Need &need : needs) {
    auto findForRow = [&](int64_t row) {
      return findHost(need.lines + row * need.window.linesPerRow);
    };
    for (int64_t first = 0, end = 0; first < need.window.rows; first = end) {
      while (end < need.window.rows && findForRow(end) == findForRow(first))
        end = std::min(end + kRowsAtOnce, need.window.rows);
      auto [host, early] = findForRow(first);
      Prefetch window = *foresee(need.access, loop, early);
      window.isSoon = true;
      assignRows(host, window, first, end);
    }
  }
}

/// Whatever is not arithmetic on the ids, such as a slot, is taken to stay.
Values KernelLowering::predictForNextProgram(tile::LoadOp load) {
  auto getSource = [&](Value value) {
    auto id = value.getDefiningOp<tile::ProgramIdOp>();
    return id ? nextProgramIds[id.getAxis()] : scalars.lookup(value);
  };
  Forecast nextProgram{load->getParentOfType<tile::KernelOp>(), getSource};
  return llvm::map_to_vector(load.getOffsets(), [&](Value offset) {
    return predict(offset, nextProgram);
  });
}

/// A matrix that is loaded outside all loops has no next iteration. But a
/// thread claims neighbouring programs, so it is likely to run the next one.
/// The hosts are the later passes over matrices of that size, and each takes
/// some rows.
void KernelLowering::planPrefetches(tile::LoadOp load) {
  RankedTensorType type = load.getTileType();
  if (type.getRank() != 2 || load->getParentOfType<scf::ForOp>())
    return;
  SmallVector<Operation *> hosts;
  auto consider = [&](Operation *op) {
    Value swept;
    if (isa<tile::ReduceOp, tile::StoreOp>(op))
      swept = op->getOperand(0);
    else if (op->hasTrait<OpTrait::Elementwise>() && !isa<arith::ExtFOp>(op) &&
             buffers.contains(op->getResult(0)))
      swept = op->getResult(0);
    if (swept && getShape(swept) == type.getShape())
      hosts.push_back(op);
  };
  for (Operation *op = load->getNextNode(); op; op = op->getNextNode())
    op->walk(consider);

  std::optional<Prefetch> window = getWindow(load, predictForNextProgram(load));
  if (!window)
    return;
  for (auto [i, host] : enumerate(hosts)) {
    int64_t first = window->rows * int64_t(i) / std::ssize(hosts);
    int64_t end = window->rows * int64_t(i + 1) / std::ssize(hosts);
    if (first < end)
      assignRows(host, *window, first, end);
  }
}

void KernelLowering::emitPrefetches(Operation *host, Value tile, Position at,
                                    std::array<int64_t, 2> block) {
  if (!prefetches.contains(host))
    return;
  ArrayRef<int64_t> shape = getShape(tile);
  int64_t across = shape.back() / block[1];
  Value step = emit.divide(at.column, block[1]);
  if (!at.row)
    return emitPrefetches(host, step, across);
  Value above = emit.mul(emit.divide(at.row, block[0]), across);
  emitPrefetches(host, emit.add(above, step), shape[0] / block[0] * across);
}

/// Lines are numbered along the rows. Those of a column would each need another
/// page's translation, and all fall into one set of the cache.
void KernelLowering::emitPrefetches(Operation *host, Value step,
                                    int64_t steps) {
  SmallVector<Prefetch, 2> windows = prefetches.lookup(host);
  for (auto [number, window] : enumerate(windows)) {
    // A run is adjacent lines, and a burst the runs of one step.
    int64_t needed =
        std::min(llvm::divideCeilSigned(window.getLines(), steps), kMostLines);
    int64_t run =
        window.rows == 1 ? needed : std::gcd(window.linesPerRow, kBurstLines);
    int64_t runs = llvm::divideCeilSigned(needed, run);
    int64_t bursts = llvm::divideCeilSigned(window.getLines(), run * runs);
    int64_t period = std::max<int64_t>(steps / bursts, 1);
    Value burst = emit.divide(step, period);

    auto request = [&] {
      for (int64_t i = 0; i < runs; ++i) {
        Value line = emit.mul(emit.add(emit.mul(burst, runs), i), run);
        Value row = emit.divide(line, window.linesPerRow);
        Value column = emit.sub(line, emit.mul(row, window.linesPerRow));
        Value start = emit.advance(window.start, emit.getI8Type(),
                                   emit.mul(row, window.rowBytes));
        start =
            emit.advance(start, emit.getI8Type(), emit.mul(column, kCacheLine));
        for (int64_t j = 0; j < run; ++j)
          prefetch(emit, emit.advance(start, emit.getI8Type(), j * kCacheLine),
                   window.isSoon);
      }
    };
    // A branch would split the short steps of a stream.
    if (bursts >= steps || window.rows == 1) {
      request();
      continue;
    }
    // The windows take turns, and the last burst's turn comes only once.
    int64_t turn = int64_t(number) * period / std::ssize(windows);
    Value due = emit.add(emit.mul(emit.min(burst, bursts - 1), period), turn);
    emit.branch(emit.equal(step, due), request, [] {});
  }
}
