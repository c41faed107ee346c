// Rules 2 and 3 within a launch: what a program stores, no other one touches.

#include "Overlap.h"
#include "Rules.h"

using namespace mlir;

namespace gdn::determinism {

/// Also refuses overlap within one program, which would be a race on a GPU: the
/// back ends order the accesses to one argument, not those to two.
static LogicalResult checkAliasing(Launch launch, BlockArgument written) {
  Value memory = launch.getOperand(written);
  if (mayAliasItself(memory))
    return emitViolation(launch.op, 2)
           << "two elements of " << launch.describe(written)
           << ", which is written, may have one address; write through slices "
              "and reshapes of a buffer with distinct elements";
  for (BlockArgument other : launch.getMemories()) {
    bool writes = tile::isWritten(other);
    if (writes ? other.getArgNumber() <= written.getArgNumber()
               : Accesses(other).reads.empty())
      continue;
    if (mayAlias(memory, launch.getOperand(other)))
      return emitViolation(launch.op, writes ? 2 : 3)
             << launch.describe(written) << " is written and may overlap "
             << "argument " << other.getArgNumber() << ", which is "
             << (writes ? "written too" : "read")
             << "; pass the buffer once, or use a second buffer";
  }
  return success();
}

LogicalResult checkAliasing(Launch launch) {
  bool distinct = true;
  for (BlockArgument memory : launch.getMemories())
    if (tile::isWritten(memory))
      distinct &= succeeded(checkAliasing(launch, memory));
  return success(distinct);
}

static void noteOtherStore(InFlightDiagnostic &diag, Operation *access,
                           Operation *store) {
  if (store != access)
    diag.attachNote(store->getLoc()) << "the other store";
}

static LogicalResult checkRaces(Launch launch, BlockArgument memory) {
  auto [reads, writes] = Accesses(memory);
  for (auto [index, store] : enumerate(writes)) {
    for (Operation *other : reverse(ArrayRef(writes).take_front(index + 1))) {
      if (std::optional<unsigned> axis =
              findSharingAxis(launch, store, other)) {
        InFlightDiagnostic diag =
            emitViolation(store, 2)
            << "programs that differ along grid axis " << *axis
            << " may store to one element of " << launch.describe(memory)
            << "; give each its own offsets and limit the valid extents, or "
               "make that axis a loop in the kernel";
        noteOtherStore(diag, store, other);
        return diag;
      }
      // A GPU orders a program's stores only to memrefs that it also loads.
      if (reads.empty() && mayOverlapInProgram(launch, store, other)) {
        InFlightDiagnostic diag =
            emitViolation(store, 2)
            << "a program may store twice to one element of "
            << launch.describe(memory)
            << ", in either order; limit the valid extents, or select the "
               "value and store it once";
        noteOtherStore(diag, store, other);
        return diag;
      }
    }
  }
  for (Operation *read : reads) {
    for (Operation *store : writes) {
      if (std::optional<unsigned> axis = findSharingAxis(launch, read, store)) {
        InFlightDiagnostic diag =
            emitViolation(read, 3)
            << "a program may read an element of " << launch.describe(memory)
            << " that another along grid axis " << *axis
            << " writes; write to a second buffer, or read in a later launch";
        diag.attachNote(store->getLoc()) << "the store";
        return diag;
      }
    }
  }
  return success();
}

LogicalResult checkRaces(Launch launch) {
  bool raceFree = true;
  for (BlockArgument memory : launch.getMemories())
    raceFree &= succeeded(checkRaces(launch, memory));
  return success(raceFree);
}

} // namespace gdn::determinism
