// The results of the delta rule's backward: which are wanted, and how they
// follow from the gradients of the activated inputs.

#ifndef GDN_CONVERSION_GDNTOTILE_DELTARULE_RESULTS_H
#define GDN_CONVERSION_GDNTOTILE_DELTARULE_RESULTS_H

#include "DeltaRule/Inputs.h"
#include "Sums/ChunkSum.h"

namespace gdn::build {

class DeltaRuleResults {
public:
  /// Allocates the gradients that are used.
  DeltaRuleResults(const DeltaRuleInputs &inputs, GatedDeltaRuleBackwardOp op);

  bool needGate() const { return g || aLog || dtBias; }
  bool needQueryStage() const { return q || needGate(); }
  /// With gates of channels there is only this one.
  bool needKeyStage() const {
    return k || beta || needGate() || (q && inputs.op.hasChannelGates());
  }
  bool needStates() const { return needQueryStage() || needKeyStage(); }
  bool needStateGradients() const {
    return needKeyStage() || v || initialState;
  }

  // In a kernel.

  /// Stores to `memory`, if it is there, the gradient of `x`, which is q or k.
  void storeKeys(const Chunk &chunk, Index head, Tile x, Tile gradient,
                 Memory memory) const;
  /// Without the `activated` g it finds that again.
  void storeGates(const Chunk &chunk, Index head, const Gates &gradients,
                  Tile activated = {}) const;
  void padKeys(const Chunk &chunk, Index keyHead, Scalar fill) const;
  void padGates(const Chunk &chunk, Index head, Scalar fill) const;

  /// On the host, at the end: adds up the gradients of the gate's parameters.
  void finish() const;

  /// Absent if not wanted.
  Memory q, k, v, g, beta, aLog, dtBias, initialState;

private:
  const DeltaRuleInputs &inputs;
  std::unique_ptr<ChunkSum> parameters;
  /// A bias for each channel is a sum of its own, over a flat view of `dtBias`.
  std::unique_ptr<ChunkSum> channels;
  Memory channelBiases;
};

/// Leaves a buffer that is absent alone.
void storeIfWanted(Tile tile, Memory memory,
                   llvm::ArrayRef<Subscript> subscripts);

} // namespace gdn::build

#endif // GDN_CONVERSION_GDNTOTILE_DELTARULE_RESULTS_H
