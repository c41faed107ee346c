// The kinds of Device.

#ifndef GDN_LIB_RUNTIME_DEVICES_H
#define GDN_LIB_RUNTIME_DEVICES_H

#include "gdn/Runtime/Device.h"

namespace gdn {

std::shared_ptr<Device> makeCpuDevice(std::string name, Target target);
llvm::Expected<std::shared_ptr<Device>>
makeEmulatedDevice(const Target &target);
/// One object for each GPU, which lasts as long as the process.
llvm::Expected<std::shared_ptr<Device>> getGpuDevice(int ordinal);

} // namespace gdn

#endif // GDN_LIB_RUNTIME_DEVICES_H
