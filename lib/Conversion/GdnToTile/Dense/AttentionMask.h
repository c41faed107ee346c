// Which keys a query sees, as arithmetic on positions.

#ifndef GDN_CONVERSION_GDNTOTILE_DENSE_ATTENTIONMASK_H
#define GDN_CONVERSION_GDNTOTILE_DENSE_ATTENTIONMASK_H

#include "Batch/Sequences.h"

namespace gdn::build {

/// The keys from `begin` to before `end`: two scalars, or two vectors with an
/// entry for each query.
struct Interval {
  Tile begin, end;
};

/// Under every mask a query sees one interval, and neither end of it moves back
/// from one query to the next. So one formula gives both the bounds of a
/// program's loop and the predicate within a tile.
///
/// Queries are given as a chunk of the keys' sequence.
class AttentionMask {
public:
  /// Adds the mask's requirements to the host, and a kernel if there are spans.
  AttentionMask(Host &host, AttentionOp op);

  /// The keys that any of the queries sees.
  Interval getSeenByAny(const Chunk &queries) const;
  /// The keys that each of them sees, in i32.
  Interval getSeenByEach(const Chunk &queries) const;

private:
  Interval getSeen(Tile position, Scalar length, Tile ahead) const;

  MaskAttr mask;
  /// With spans, [S] i32: how many later rows each row's span has.
  Memory rowsAhead;
};

/// Whether query i sees the key `first + j`, for `count` keys.
Tile contains(const Interval &seenByEach, Index first, int64_t count);

} // namespace gdn::build

#endif // GDN_CONVERSION_GDNTOTILE_DENSE_ATTENTIONMASK_H
