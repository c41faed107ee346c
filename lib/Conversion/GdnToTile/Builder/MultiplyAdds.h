// What `nondet` may do to any kernel. In one of `det`, the builders alone say
// where a product is rounded.

#ifndef GDN_CONVERSION_GDNTOTILE_BUILDER_MULTIPLYADDS_H
#define GDN_CONVERSION_GDNTOTILE_BUILDER_MULTIPLYADDS_H

namespace mlir {
class Region;
} // namespace mlir

namespace gdn::build {

/// Turns each product whose one use is a sum or a difference into a `math.fma`.
/// This changes rounding.
void fuseMultiplyAdds(mlir::Region &kernel);

} // namespace gdn::build

#endif // GDN_CONVERSION_GDNTOTILE_BUILDER_MULTIPLYADDS_H
