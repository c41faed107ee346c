include "mlir/Pass/PassBase.td"

def SplitRoles : Pass<"tilegpu-split-roles", "::gdn::tile::KernelOp"> {
  let summary = "Give each of `tile.roles` its own program, joined by channels";
  let description = [{
    A role gets the ops that it owns, and repeats the scalars and control flow
    that they need. Values that cross between the same roles, with no use in
    between, share a channel. `tilegpu-place-waits` ends the turns. Needs a
    kernel that has no layouts yet.
  }];
  let dependentDialects = ["::gdn::tilegpu::TileGpuDialect"];
}

def UseBulkCopies : Pass<"tilegpu-use-bulk-copies", "::gdn::tile::KernelOp"> {
  let summary = "Move matrices straight between global memory and channels";
  let description = [{
    A load that is written to a channel's slot becomes a `tilegpu.bulk_load`,
    and a store of what is read from one a `tilegpu.bulk_store`. Memory that the
    kernel both reads and writes is left out. Needs split roles, and no layouts
    yet.
  }];
}

def PlaceWaits : Pass<"tilegpu-place-waits", "::gdn::tile::KernelOp"> {
  let summary = "Wait for each product and each slot just before its first use";
  let description = [{
    A slot is published or released just after its last use. For an operand of
    wgmma that is the wait. Products overlap, unless their results would crowd a
    role's registers. Needs layouts, and runs once.
  }];
}

def InsertFences : Pass<"tilegpu-insert-fences", "::gdn::tile::KernelOp"> {
  let summary = "Fence the writes to shared memory that wgmma or TMA will read";
  let description = [{
    They reach shared memory by a path of their own, which sees a thread's
    writes only after that thread has passed a `tilegpu.fence`. One goes before
    the first op that could pass such a write on to other threads.

    TMA may likewise overtake a thread's reads, so another goes before the
    release of a slot that TMA fills and the threads have read themselves. Needs
    the barriers and the ends of turns in place.
  }];
}

def PipelineLoads : Pass<"tilegpu-pipeline-loads", "::gdn::tile::KernelOp"> {
  let summary = "Start a loop's copies `stages - 1` iterations early";
  let description = [{
    Applies to copies from memory that the kernel does not write, whose window
    follows from the loop's counter alone. Their buffers become rings. Needs
    layouts, and buffers that are not placed yet.
  }];
}

def PlanSharedMemory : Pass<"tilegpu-plan-shared-memory", "::gdn::tile::KernelOp"> {
  let summary = "Place buffers, by first fit over their live intervals";
  let description = [{
    Roles run side by side, so they share no memory. Channels lose slots until
    all fits. Needs the final rings, and the waits for products.
  }];
  let options = [
    Option<"limit", "limit", "int64_t", "49152", "The bytes that a block can have">
  ];
}

def InsertSync : Pass<"tilegpu-insert-sync", "::gdn::tile::KernelOp"> {
  let summary = "Derive waits and barriers from the ops' effects";
  let description = [{
    Waits for a copy before its first use, and puts a barrier between any two
    accesses to overlapping memory of which one writes, across a loop's back
    edge too. That covers global memory which the kernel both reads and writes.
    Needs placed buffers.
  }];
}
