//===- Mbarriers.cpp - The mbarrier objects of a block --------------------===//

#include "Machine/Mbarriers.h"

#include "Machine/Block.h"

namespace gdn::emu {

/// The limit of both arrivals and bytes.
static constexpr int64_t maxCount = (1 << 20) - 1;

static std::string getName(uint32_t address) {
  return "the mbarrier at shared address " + std::to_string(address);
}

static Error makeMisuse(const Twine &message) {
  return makeFault(FaultKind::BarrierMisuse, message);
}

/// Fails unless `lane` is ordered after the end of the phase before `phase`.
static Error checkInStep(const Warp &warp, unsigned lane,
                         const Mbarrier &barrier, uint32_t phase,
                         StringRef verb) {
  if (phase == 0 || warp.clock.getKnowledge(lane).past.has(
                        {barrier.stream, barrier.firstEpoch + phase - 1}))
    return Error::success();
  return makeMisuse(verb + " phase " + Twine(phase) + " of " +
                    getName(barrier.address) +
                    ", a phase overrun: no wait for phase " + Twine(phase - 1) +
                    " is ordered before it");
}

void Mbarriers::reset() {
  barriers.clear();
  copies.clear();
}

Error Mbarriers::access(Warp &warp, unsigned lane, uint32_t address,
                        AccessKind kind) {
  if (address % sizeof(uint64_t) != 0)
    return makeFault(FaultKind::Misaligned,
                     "uses " + getName(address) +
                         ", which is misaligned: not a multiple of 8");
  return block.shared.check(
      {.kind = kind,
       .address = address,
       .bytes = sizeof(uint64_t),
       .isForBarrier = true},
      {warp.clock, lane, warp.getInstruction().line.number});
}

Error Mbarriers::initialize(Warp &warp, unsigned lane, uint32_t address,
                            uint32_t count) {
  if (count == 0 || count > maxCount)
    return makeMisuse("gives " + getName(address) + " a count of " +
                      Twine(count) + ", which is not between 1 and " +
                      Twine(maxCount));
  if (Error error = access(warp, lane, address, AccessKind::Write))
    return error;
  auto [entry, isNew] = barriers.try_emplace(address);
  Mbarrier &barrier = entry->second;
  if (barrier.isValid)
    return makeMisuse("initialises " + getName(address) +
                      " again without an mbarrier.inval");
  barrier = {.address = address,
             .isValid = true,
             .expectedArrivals = count,
             .pendingArrivals = count,
             .stream = isNew ? block.makeStream() : barrier.stream,
             .firstEpoch = barrier.getPhaseEnd().epoch};
  barrier.sightings.resize(block.warps.size());
  block.shared.setBarrier(address, true);
  return Error::success();
}

Error Mbarriers::invalidate(Warp &warp, unsigned lane, Mbarrier &barrier) {
  if (barrier.unseenCopy)
    return makeFault(FaultKind::MissingWait,
                     "invalidates " + getName(barrier.address) +
                         ", but the bulk copy at PTX line " +
                         Twine(barrier.unseenCopy->line.number) +
                         " has not been waited for");
  barrier.isValid = false;
  block.shared.setBarrier(barrier.address, false);
  return access(warp, lane, barrier.address, AccessKind::Write);
}

Expected<Mbarrier &> Mbarriers::find(Warp &warp, unsigned lane,
                                     uint32_t address) {
  auto entry = barriers.find(address);
  if (entry == barriers.end() || !entry->second.isValid)
    return makeFault(FaultKind::Uninitialized,
                     "uses " + getName(address) +
                         ", which is uninitialised: there is no mbarrier.init, "
                         "or no barrier orders it first");
  if (Error error = access(warp, lane, address, AccessKind::Read))
    return error;
  return entry->second;
}

Error Mbarriers::update(Warp &warp, unsigned lane, Mbarrier &barrier,
                        int64_t bytes, uint64_t count) {
  if (Error error = checkInStep(warp, lane, barrier, barrier.phase, "adds to"))
    return error;
  if (count > barrier.pendingArrivals)
    return makeMisuse("makes " + Twine(count) + " arrivals at " +
                      getName(barrier.address) + ", a phase overrun: phase " +
                      Twine(barrier.phase) + " lacks only " +
                      Twine(barrier.pendingArrivals));
  barrier.pendingArrivals -= count;
  barrier.pendingBytes += bytes;
  if (std::abs(barrier.pendingBytes) > maxCount)
    return makeMisuse("makes " + getName(barrier.address) + " expect " +
                      Twine(barrier.pendingBytes) + " bytes but the limit is " +
                      Twine(maxCount));
  return endPhaseIfComplete(barrier);
}

Error Mbarriers::endPhaseIfComplete(Mbarrier &barrier) {
  ++version;
  if (barrier.pendingArrivals != 0 || barrier.pendingBytes != 0)
    return Error::success();
  auto refuse = [&](const Twine &reason) {
    return makeMisuse("ends phase " + Twine(barrier.phase) + " of " +
                      getName(barrier.address) + ", " + reason);
  };
  for (const Copy &copy : copies)
    if (copy.barrier == &barrier)
      return refuse("but no expect_tx covers the " + Twine(copy.bytes) +
                    " bytes of the bulk copy at PTX line " +
                    Twine(copy.line.number));
  for (size_t warp = 0; warp < barrier.sightings.size(); ++warp) {
    auto sighting = std::exchange(barrier.sightings[warp], std::nullopt);
    if (sighting && sighting->epoch >= barrier.gathered.past.warps[warp])
      return refuse("a phase overrun: that can happen before warp " +
                    Twine(warp) + " has passed its wait at PTX line " +
                    Twine(sighting->line) + ", which would then block");
  }

  barrier.gathered.add(barrier.getPhaseEnd());
  barrier.published = barrier.gathered;
  barrier.pendingArrivals = barrier.expectedArrivals;
  ++barrier.phase;
  ++block.counters.mbarrierPhases;
  for (Warp &warp : block.warps)
    warp.wake(barrier.address);
  return Error::success();
}

Error Mbarriers::observe(Warp &warp, LaneMask lanes, Mbarrier &barrier) {
  barrier.sightings[warp.getIndex()] = {warp.clock.getEpoch(),
                                        warp.getInstruction().line.number};
  if (barrier.phase == 0)
    return Error::success();
  if (Error error = checkInStep(warp, getFirstLane(lanes), barrier,
                                barrier.phase - 1, "waits for"))
    return error;
  warp.clock.acquire(lanes, barrier.published);
  if (barrier.unseenCopyPhase < barrier.phase)
    barrier.unseenCopy = nullptr;
  return Error::success();
}

Error Mbarriers::startCopy(Warp &warp, unsigned lane, Mbarrier &barrier,
                           uint32_t bytes) {
  if (Error error =
          checkInStep(warp, lane, barrier, barrier.phase, "starts a copy in"))
    return error;
  warp.clock.signal(getLaneBit(lane), barrier.gathered);
  barrier.unseenCopy = &warp.getInstruction();
  barrier.unseenCopyPhase = barrier.phase;
  copies.push_back({&barrier, bytes, warp.getInstruction().line});
  if (!block.schedule.pickCopyToEnd(1))
    return Error::success();
  copies.pop_back();
  return update(warp, lane, barrier, -int64_t(bytes), 0);
}

Error Mbarriers::endCopy(size_t index) {
  Copy copy = copies[index];
  copies.erase(copies.begin() + ptrdiff_t(index));
  copy.barrier->pendingBytes -= copy.bytes;
  return addContext(endPhaseIfComplete(*copy.barrier), "a bulk copy ",
                    copy.line);
}

Error Mbarriers::checkFinished() const {
  for (const auto &[address, barrier] : barriers)
    if (barrier.unseenCopy)
      return makeFault(FaultKind::MissingWait,
                       "the block ends, but no thread has waited on " +
                           getName(address) + " for this copy",
                       barrier.unseenCopy->line);
  return Error::success();
}

std::string Mbarriers::describe(uint32_t address) const {
  const Mbarrier &barrier = barriers.at(address);
  return (getName(address) + ", whose phase " + Twine(barrier.phase) +
          " lacks " + Twine(barrier.pendingArrivals) + " of " +
          Twine(barrier.expectedArrivals) + " arrivals and " +
          (barrier.pendingBytes < 0 ? "an expect_tx of " : "") +
          Twine(std::abs(barrier.pendingBytes)) + " bytes")
      .str();
}

} // namespace gdn::emu
