"""The operators of `torch.ops.gdnjit`. The entries of `gdnjit.det` give them their arguments."""
