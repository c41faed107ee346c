// Fetches the memory of a loop's next iteration, or of the next program, into
// the cache.
//
// A tile's rows are short and pages apart, which the processor's own prefetcher
// does not follow. A burst of prefetches would stall just as the loads do, so
// each access is handed to a *host*, an op that requests a few cache lines with
// each block that it computes.

#include "Elementwise.h"
#include "KernelLowering.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;
using namespace gdn;
using namespace gdn::cpu;

/// The most lines of a window that one step requests: about as many misses as a
/// core keeps in flight. A host too small for its window leaves the rest.
static constexpr int64_t kMaxBurst = 16;

/// How well `op` hides the wait for memory, or zero if it is no host in a loop.
/// A dot's depth counts twice: more work, and longer blocks to wait behind.
static int64_t getCover(Operation *op) {
  if (auto dot = dyn_cast<tile::DotOp>(op)) {
    int64_t depth = getShape(dot.getRhs()).front();
    return dot.getType().getNumElements() * depth * depth;
  }
  if (auto store = dyn_cast<tile::StoreOp>(op))
    return store.getTileType().getNumElements();
  return 0;
}

/// It never faults, so the address need not be valid.
static void prefetch(Emitter &emit, Value address) {
  constexpr uint32_t kRead = 0, kSecondLevel = 2, kData = 1;
  LLVM::Prefetch::create(emit, address, kRead, kSecondLevel, kData);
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

void KernelLowering::planPrefetches(scf::ForOp loop) {
  SmallVector<Operation *> hosts;
  for (Operation &op : *loop.getBody())
    if (getCover(&op) > 0)
      hosts.push_back(&op);
  if (hosts.empty())
    return;

  Value counter = emit.add(scalars.lookup(loop.getInductionVar()),
                           scalars.lookup(loop.getStep()));
  auto getSource = [&](Value value) -> Value {
    if (value == loop.getInductionVar())
      return counter;
    return loop.isDefinedOutsideOfLoop(value) ? scalars.lookup(value) : nullptr;
  };
  Forecast nextIteration{loop, getSource};
  for (auto access : loop.getOps<tile::AccessOpInterface>()) {
    Values offsets;
    for (Value offset : access.getOffsets())
      offsets.push_back(predict(offset, nextIteration));
    if (llvm::is_contained(offsets, Value()))
      continue;
    std::optional<Prefetch> window = getWindow(access, offsets);
    if (!window)
      continue;
    auto getCoverPerLine = [&](Operation *host) {
      int64_t lines = window->getLines();
      for (const Prefetch &other : prefetches[host])
        lines += other.getLines();
      return static_cast<double>(getCover(host)) / static_cast<double>(lines);
    };
    Operation *roomiest = *llvm::max_element(hosts, [&](auto *a, auto *b) {
      return getCoverPerLine(a) < getCoverPerLine(b);
    });
    prefetches[roomiest].push_back(*window);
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
    Prefetch share = *window;
    share.rows = window->rows * int64_t(i + 1) / std::ssize(hosts) - first;
    share.start = emit.advance(window->start, emit.getI8Type(),
                               emit.mul(first, window->rowBytes));
    if (share.rows > 0)
      prefetches[host].push_back(share);
  }
}

/// Such a program waits for memory longer than it computes. So all its later
/// work on matrices asks for the next program's, at an even pace.
void KernelLowering::prefetchForNextProgram(tile::LoadOp load) {
  ArrayRef<int64_t> shape = load.getType().getShape();
  MemRefType memory = load.getMemory().getType();
  if (load->getParentOfType<scf::ForOp>() ||
      memory.getStridesAndOffset().first[load.getAlong().front()] != shape[1])
    return;
  blockAhead = load->getBlock();
  SmallVector<std::pair<Operation *, int64_t>> hosts;
  int64_t total = 0;
  for (Operation *op = load->getNextNode(); op; op = op->getNextNode()) {
    if (op->getNumResults() != 1 || !buffers.contains(op->getResult(0)) ||
        getShape(op->getResult(0)).size() != 2)
      continue;
    // In bursts: one for each stretch of a dot's depth, and two for other ops.
    auto dot = dyn_cast<tile::DotOp>(op);
    total += dot ? getShape(dot.getRhs()).front() / tile::kSizeMultiple : 2;
    hosts.emplace_back(op, total);
  }
  Value start = getAddress(load.getMemory(), predictForNextProgram(load));
  int64_t lines = shape[0] * shape[1] * int64_t(sizeof(float)) / kCacheLine;
  for (int64_t first = 0; auto [host, bursts] : hosts) {
    int64_t end = lines * bursts / total;
    if (first < end)
      prefetches[host].push_back(
          {emit.advance(start, emit.getI8Type(), first * kCacheLine),
           emit.index(0), 1, end - first});
    first = end;
  }
}

void KernelLowering::prefetchValidRows(tile::LoadOp load) {
  if (load->getBlock() != blockAhead)
    return;
  std::optional<Prefetch> window = getWindow(load, predictForNextProgram(load));
  if (!window)
    return;
  Value rows = load.getType().getRank() == 2 ? getValidExtents(load).front()
                                             : emit.index(1);
  emit.loop(0, rows, 1, [&](Value row) {
    Value start = emit.mul(row, window->rowBytes);
    for (int64_t line = 0; line < window->linesPerRow; ++line)
      prefetch(emit, emit.advance(window->start, emit.getI8Type(),
                                  emit.add(start, line * kCacheLine)));
  });
}

void KernelLowering::emitBurst(Operation *op) {
  if (!prefetches.contains(op) ||
      isa<tile::DotOp, tile::ReduceOp, tile::StoreOp>(op) ||
      (op->hasTrait<OpTrait::Elementwise>() && !isa<arith::ExtFOp>(op)))
    return;
  emit.loop(0, 2, 1, [&](Value step) { emitPrefetches(op, step, 2); });
  prefetches.erase(op);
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

/// Lines are numbered down the columns. Each row may be on a page of its own,
/// and this way the processor looks several pages up at once.
void KernelLowering::emitPrefetches(Operation *host, Value step,
                                    int64_t steps) {
  for (const Prefetch &window : prefetches.lookup(host)) {
    // A burst stays in one column, or in a lone row, so that its lines are
    // evenly spaced.
    int64_t lines = window.getLines();
    bool lone = window.rows == 1;
    int64_t burst = std::min(llvm::divideCeilSigned(lines, steps), kMaxBurst);
    while (!lone && window.rows % burst != 0 && burst < kMaxBurst)
      ++burst;
    while (!lone && window.rows % burst != 0)
      --burst;
    int64_t bursts = llvm::divideCeilSigned(lines, burst);
    Value first = emit.mul(emit.divide(emit.mul(step, bursts), steps), burst);
    Value column = emit.divide(first, window.rows);
    Value row = emit.sub(first, emit.mul(column, window.rows));
    Value down = emit.mul(row, window.rowBytes);
    Value address = emit.advance(window.start, emit.getI8Type(),
                                 emit.add(down, emit.mul(column, kCacheLine)));
    Index spacing = lone ? Index(kCacheLine) : Index(window.rowBytes);
    for (int64_t i = 0; i < burst; ++i) {
      prefetch(emit, address);
      address = emit.advance(address, emit.getI8Type(), spacing);
    }
  }
}
