// Whether two accesses or two views can touch one element. "May" means that
// the opposite could not be proved.

#ifndef GDN_LIB_ANALYSIS_DETERMINISM_OVERLAP_H
#define GDN_LIB_ANALYSIS_DETERMINISM_OVERLAP_H

#include "Launch.h"

namespace gdn::determinism {

/// A grid axis along which two programs may differ and yet touch one element,
/// one with the access `first` and one with `second`. Both access one memref.
std::optional<unsigned> findSharingAxis(Launch launch, mlir::Operation *first,
                                        mlir::Operation *second);

/// Whether `first` may touch an element that `second` touches in a later
/// iteration of `loop`, which is around both.
bool mayOverlapAcrossIterations(Launch launch, mlir::scf::ForOp loop,
                                mlir::Operation *first,
                                mlir::Operation *second);

/// Whether one program may touch an element with both accesses, or twice with
/// one if they are the same op.
bool mayOverlapInProgram(Launch launch, mlir::Operation *first,
                         mlir::Operation *second);

/// Whether two of the host's memrefs may share an element. An empty one shares
/// none, even with itself.
bool mayAlias(mlir::Value first, mlir::Value second);

/// Whether the host's views or static strides may give two elements of
/// `memory` one address.
bool mayAliasItself(mlir::Value memory);

} // namespace gdn::determinism

#endif // GDN_LIB_ANALYSIS_DETERMINISM_OVERLAP_H
