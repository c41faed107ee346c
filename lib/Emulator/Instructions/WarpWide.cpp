//===- WarpWide.cpp - Shuffles, votes and other exchanges among lanes -----===//

#include "Instructions/Numerics.h"
#include "Instructions/Opcodes.h"

namespace gdn::emu {

using types::b32;
using types::pred;

static Error checkMembership(Warp &warp, const Step &step, LaneMask lanes) {
  const Lanes &members = warp[step.slots[0]];
  if (LaneMask strays = lanes & ~toMask(members))
    return warp.blame(
        getFirstLane(strays),
        makeFault(FaultKind::Divergence,
                  "is not in its own member mask, 0x" +
                      Twine::utohexstr(members[getFirstLane(strays)])));
  return Error::success();
}

/// Takes `.sync` and the member mask in operand `index`.
static Slot useMembers(Decoder &d, unsigned index) {
  d.require(d.take("sync"));
  Slot members = d.use(index, b32);
  d.waitForLanes(members);
  d.addStep(checkMembership, members);
  return members;
}

namespace {
enum class Shuffle : uint8_t { Up, Down, Butterfly, Index };
} // namespace

/// Slots: the value and predicate results, `a`, `b`, `c` and the members.
template <Shuffle Mode>
static Error runShuffle(Warp &warp, const Step &step, LaneMask lanes) {
  const Lanes &a = warp[step.slots[2]], &b = warp[step.slots[3]];
  const Lanes &c = warp[step.slots[4]], &members = warp[step.slots[5]];
  Lanes values, inRange;
  for (int lane = 0; lane < int(warpSize); ++lane) {
    int offset = int(b[lane] & 31), segmentMask = int(c[lane] >> 8 & 31);
    int first = lane & segmentMask;
    int bound = first | (int(c[lane] & 31) & ~segmentMask);
    int source = Mode == Shuffle::Up          ? lane - offset
                 : Mode == Shuffle::Down      ? lane + offset
                 : Mode == Shuffle::Butterfly ? lane ^ offset
                                              : first | (offset & ~segmentMask);
    bool isInRange = Mode == Shuffle::Up ? source >= bound : source <= bound;
    source = isInRange ? source : lane;
    // The value of a lane that takes no part is undefined.
    bool takesPart = lanes & members[lane] & getLaneBit(source);
    values[lane] = takesPart ? a[source] : poisonWord;
    inRange[lane] = toPredicate(isInRange);
  }
  warp.write(step.slots[0], values, lanes);
  warp.write(step.slots[1], inRange, lanes);
  return Error::success();
}

static void decodeShfl(Decoder &d) {
  static constexpr Handler handlers[] = {
      runShuffle<Shuffle::Up>, runShuffle<Shuffle::Down>,
      runShuffle<Shuffle::Butterfly>, runShuffle<Shuffle::Index>};
  Handler run = handlers[d.expectOneOf({"up", "down", "bfly", "idx"})];
  d.require(d.takeType() == b32);
  Slot members = useMembers(d, 4);
  auto [value, inRange] = d.getPair(0);
  d.addStep(run, {d.getResult(value, b32), d.getResult(inRange, pred),
                  d.use(1, b32), d.use(2, b32), d.use(3, b32), members});
}

/// Slots: the result, a predicate and the members.
static Error runBallot(Warp &warp, const Step &step, LaneMask lanes) {
  LaneMask votes = toMask(warp[step.slots[1]]) & lanes;
  Lanes result = warp[step.slots[2]];
  for (uint32_t &members : result)
    members &= votes;
  warp.write(step.slots[0], result, lanes);
  return Error::success();
}

/// The lanes among `members` that are running this instruction.
static Slot getParticipants(Decoder &d, Slot members) {
  return d.compute(runBallot, 1, {d.getConstant(allLanes), members});
}

static void decodeVote(Decoder &d) {
  Slot members = useMembers(d, 2);
  Slot votes = d.compute(runBallot, 1, {d.use(1, pred), members});
  if (d.take("ballot")) {
    d.require(d.takeType() == b32);
    return d.define(0, b32, votes);
  }
  d.require(d.takeType() == pred);
  auto decide = [](LaneMask votes, LaneMask voters, uint32_t rule) {
    return rule == 0   ? votes != 0
           : rule == 1 ? votes == voters
                       : votes == 0 || votes == voters;
  };
  d.define(0, pred,
           d.apply(decide, votes, getParticipants(d, members),
                   d.getConstant(d.expectOneOf({"any", "all", "uni"}))));
}

static void decodeActivemask(Decoder &d) {
  d.require(d.takeType() == b32);
  d.define(0, b32, getParticipants(d, d.getConstant(allLanes)));
}

static void decodeElect(Decoder &d) {
  d.requireArchitecture(90);
  Slot leader = d.apply([](LaneMask lanes) { return getFirstLane(lanes); },
                        getParticipants(d, useMembers(d, 1)));
  auto [lane, isLeader] = d.getPair(0);
  d.define(isLeader, pred,
           d.apply([](uint32_t a, uint32_t b) { return a == b; }, leader,
                   d.builder.lookUp("%laneid").slot));
  d.define(lane, b32, leader);
}

/// Slots: the result, the values and the members.
template <typename T, typename Combine>
static Error runRedux(Warp &warp, const Step &step, LaneMask lanes) {
  const Lanes &values = warp[step.slots[1]], &members = warp[step.slots[2]];
  Lanes result = values;
  for (unsigned lane : EachLane(lanes))
    for (unsigned other : EachLane(lanes & members[lane] & ~getLaneBit(lane)))
      setLane<T>(
          &result, lane,
          Combine()(getLane<T>(&result, lane), getLane<T>(&values, other)));
  warp.write(step.slots[0], result, lanes);
  return Error::success();
}

template <typename T>
static Handler getReduxHandler(Decoder &d) {
  using Min = decltype([](T a, T b) { return std::min(a, b); });
  using Max = decltype([](T a, T b) { return std::max(a, b); });
  static constexpr Handler handlers[] = {
      runRedux<T, std::plus<>>,   runRedux<T, Min>,
      runRedux<T, Max>,           runRedux<T, std::bit_and<>>,
      runRedux<T, std::bit_or<>>, runRedux<T, std::bit_xor<>>};
  return handlers[d.expectOneOf({"add", "min", "max", "and", "or", "xor"})];
}

namespace {
template <bool IsMax, bool KeepsNan>
struct Extreme {
  float operator()(float a, float b) const {
    return chooseExtreme<IsMax>(a, b, KeepsNan);
  }
};
} // namespace

static void decodeFloatRedux(Decoder &d) {
  static constexpr Handler handlers[2][2] = {
      {runRedux<float, Extreme<false, false>>,
       runRedux<float, Extreme<false, true>>},
      {runRedux<float, Extreme<true, false>>,
       runRedux<float, Extreme<true, true>>}};
  d.requireArchitecture(100);
  Slot members = useMembers(d, 2), value = d.use(1, types::f32);
  if (d.take("abs"))
    value = d.apply([](float a) { return std::abs(a); }, value);
  Handler run = handlers[d.expectOneOf({"min", "max"})][d.take("NaN")];
  d.define(0, types::f32, d.compute(run, 1, {value, members}));
}

static void decodeRedux(Decoder &d) {
  Type type = d.takeType();
  if (type == types::f32)
    return decodeFloatRedux(d);

  d.require(type.isInteger() && type.getBits() == 32);
  d.requireArchitecture(80);
  Slot members = useMembers(d, 2);
  Handler run = type.isSigned() ? getReduxHandler<int32_t>(d)
                                : getReduxHandler<uint32_t>(d);
  d.define(0, type, d.compute(run, 1, {d.use(1, type), members}));
}

llvm::ArrayRef<Opcode> getWarpOpcodes() {
  static constexpr Opcode opcodes[] = {{"activemask", decodeActivemask},
                                       {"elect", decodeElect},
                                       {"redux", decodeRedux},
                                       {"shfl", decodeShfl},
                                       {"vote", decodeVote}};
  return opcodes;
}

} // namespace gdn::emu
