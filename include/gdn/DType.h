//===- DType.h - The types of tensors' elements ---------------------------===//
//
// Part of the public API; gdn/Jit.h includes it.
//
//===----------------------------------------------------------------------===//

#ifndef GDN_DTYPE_H
#define GDN_DTYPE_H

#include <dlpack/dlpack.h>

#include <cstddef>
#include <cstdint>
#include <optional>

#define GDN_API __attribute__((visibility("default")))

namespace gdn {

enum class DType : uint8_t { F32, BF16, F16, I32, I64, U8 };

/// "f32", "bf16", "f16", "i32", "i64" or "ui8".
GDN_API const char *getName(DType type);
GDN_API size_t getByteSize(DType type);
GDN_API DLDataType toDLPack(DType type);
GDN_API std::optional<DType> fromDLPack(DLDataType type);

} // namespace gdn

#endif // GDN_DTYPE_H
