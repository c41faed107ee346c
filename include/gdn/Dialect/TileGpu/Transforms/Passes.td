include "mlir/Pass/PassBase.td"

def PipelineLoads : Pass<"tilegpu-pipeline-loads", "::gdn::tile::KernelOp"> {
  let summary = "Start a loop's copies `stages - 1` iterations early";
  let description = [{
    Applies to copies from memory that the kernel does not write, whose window
    follows from the loop's counter alone. Their buffers become rings.
  }];
}

def PlanSharedMemory : Pass<"tilegpu-plan-shared-memory", "::gdn::tile::KernelOp"> {
  let summary = "Place buffers, by first fit over their live intervals";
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
  }];
}
