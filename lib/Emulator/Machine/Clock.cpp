//===- Clock.cpp - Happens-before among the threads of a block ------------===//

#include "Machine/Clock.h"

namespace gdn::emu {

static constexpr std::array<Frontier Knowledge::*, 3> frontiers = {
    &Knowledge::visible, &Knowledge::fenced, &Knowledge::past};

static void joinInto(std::vector<Epoch> &to, const std::vector<Epoch> &from) {
  if (to.size() < from.size())
    to.resize(from.size());
  for (size_t i = 0; i < from.size(); ++i)
    to[i] = std::max(to[i], from[i]);
}

static void intersectInto(std::vector<Epoch> &to,
                          const std::vector<Epoch> &from) {
  to.resize(std::min(to.size(), from.size()));
  for (size_t i = 0; i < to.size(); ++i)
    to[i] = std::min(to[i], from[i]);
}

void Frontier::join(const Frontier &other) {
  warps.join(other.warps);
  joinInto(threads, other.threads);
  joinInto(streams, other.streams);
}

void Frontier::intersect(const Frontier &other) {
  for (size_t i = 0; i < warps.size(); ++i)
    warps[i] = std::min(warps[i], other.warps[i]);
  intersectInto(threads, other.threads);
  intersectInto(streams, other.streams);
}

void Frontier::add(Event event) {
  streams.resize(std::max<size_t>(streams.size(), event.stream + 1));
  streams[event.stream] = std::max(streams[event.stream], event.epoch + 1);
}

void Frontier::addThread(unsigned warp, unsigned lane, Epoch before) {
  size_t first = size_t(warp) * warpSize;
  threads.resize(std::max(threads.size(), first + warpSize));
  threads[first + lane] = std::max(threads[first + lane], before);
}

void Knowledge::join(const Knowledge &other) {
  for (Frontier Knowledge::*frontier : frontiers)
    (this->*frontier).join(other.*frontier);
}

void Knowledge::add(Event event) {
  visible.add(event);
  past.add(event);
}

/// Visits each distinct knowledge among `members`.
template <typename Visit>
void WarpClock::read(LaneMask members, Visit visit) const {
  if (groups.empty())
    visit(common);
  for (const Group &group : groups)
    if (group.lanes & members)
      visit(group.known);
}

/// Changes the knowledge of `members` and of no other lane.
template <typename Change>
void WarpClock::update(LaneMask members, Change change) {
  if (groups.empty()) {
    if (members == allLanes)
      return change(common);
    groups.push_back({allLanes, common});
  }
  for (size_t i = 0, count = groups.size(); i < count; ++i) {
    if (!(groups[i].lanes & members))
      continue;
    if (LaneMask others = groups[i].lanes & ~members) {
      groups.push_back({others, groups[i].known});
      groups[i].lanes &= members;
    }
    change(groups[i].known);
  }
  common = groups.front().known;
  for (size_t i = 1; i < groups.size(); ++i)
    for (Frontier Knowledge::*frontier : frontiers)
      (common.*frontier).intersect(groups[i].known.*frontier);
}

void WarpClock::addOwnWork(LaneMask members, Frontier &frontier) const {
  if (members == allLanes) {
    frontier.warps[warp] = epoch;
    return;
  }
  VectorClock followed = {};
  for (unsigned lane : EachLane(members)) {
    followed.join(lanes[lane]);
    followed[lane] = epoch;
  }
  for (unsigned lane = 0; lane < warpSize; ++lane)
    frontier.addThread(warp, lane, followed[lane]);
}

void WarpClock::syncWholeWarp() {
  for (const Group &group : groups)
    common.join(group.known);
  groups.clear();
  common.visible.warps[warp] = ++epoch;
}

void WarpClock::syncLanes(LaneMask members) {
  ++epoch;
  VectorClock joined = {};
  for (unsigned lane : EachLane(members)) {
    joined.join(lanes[lane]);
    joined[lane] = epoch;
  }
  for (unsigned lane : EachLane(members))
    lanes[lane] = joined;
  if (groups.empty())
    return;
  Knowledge pooled;
  read(members, [&](const Knowledge &known) { pooled.join(known); });
  acquire(members, pooled);
}

void WarpClock::release(LaneMask members, Knowledge &object) {
  read(members, [&](const Knowledge &known) { object.join(known); });
  object.past.warps[warp] = ++epoch;
  addOwnWork(members, object.visible);
}

void WarpClock::signal(LaneMask members, Knowledge &object) {
  read(members, [&](const Knowledge &known) { object.past.join(known.past); });
  object.past.warps[warp] = ++epoch;
}

void WarpClock::acquire(LaneMask members, const Knowledge &object) {
  update(members, [&](Knowledge &known) { known.join(object); });
}

void WarpClock::acquire(LaneMask members, Event event) {
  update(members, [&](Knowledge &known) { known.add(event); });
}

void WarpClock::fence(LaneMask members) {
  ++epoch;
  update(members, [&](Knowledge &known) {
    known.fenced.join(known.visible);
    addOwnWork(members, known.fenced);
  });
}

} // namespace gdn::emu
