//===- SpecialRegisters.cpp - %tid and its kin ----------------------------===//

#include "Decode/KernelBuilder.h"

namespace gdn::emu {

SpecialRegister findSpecialRegister(StringRef name) {
  using At = const ThreadPosition &;
  static const std::pair<StringRef, SpecialRegister> registers[] = {
      {"%tid.x", [](At at) { return at.thread.x; }},
      {"%tid.y", [](At at) { return at.thread.y; }},
      {"%tid.z", [](At at) { return at.thread.z; }},
      {"%ntid.x", [](At at) { return at.config.block.x; }},
      {"%ntid.y", [](At at) { return at.config.block.y; }},
      {"%ntid.z", [](At at) { return at.config.block.z; }},
      {"%ctaid.x", [](At at) { return at.block.x; }},
      {"%ctaid.y", [](At at) { return at.block.y; }},
      {"%ctaid.z", [](At at) { return at.block.z; }},
      {"%nctaid.x", [](At at) { return at.config.grid.x; }},
      {"%nctaid.y", [](At at) { return at.config.grid.y; }},
      {"%nctaid.z", [](At at) { return at.config.grid.z; }},
      {"%laneid", [](At at) { return at.lane; }},
      {"%warpid", [](At at) { return at.warp; }},
      {"%lanemask_eq", [](At at) { return getLaneBit(at.lane); }},
      {"%lanemask_lt", [](At at) { return ~(allLanes << at.lane); }},
      {"%lanemask_le", [](At at) { return ~(allLanes << at.lane << 1); }},
      {"%lanemask_gt", [](At at) { return allLanes << at.lane << 1; }},
      {"%lanemask_ge", [](At at) { return allLanes << at.lane; }},
      {"%dynamic_smem_size",
       [](At at) { return at.config.dynamicSharedBytes; }},
      {"WARP_SZ", [](At) { return warpSize; }}};
  for (const auto &[key, getValue] : registers)
    if (key == name)
      return getValue;
  return nullptr;
}

} // namespace gdn::emu
