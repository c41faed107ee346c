"""For training models of transformers, which this module imports."""

from ._batches import shard_batch
from ._mfu import MfuCallback
from ._trainer import use_context_parallel

__all__ = ["MfuCallback", "shard_batch", "use_context_parallel"]
