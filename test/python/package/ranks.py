"""Real processes that talk over gloo on the loopback interface, and run what a test sends them."""

import contextlib
import fcntl
import multiprocessing
import os
import pickle
import traceback
from datetime import timedelta
from itertools import pairwise
from multiprocessing.connection import wait

import torch
import torch.distributed as dist

from gdnjit._kcp import worker

#: Most groups do not start at process 0, so that a global rank cannot pass for one in the group.
GROUPS = {1: [3], 2: [6, 7], 3: [0, 2, 5], 4: [4, 5, 6, 7], 8: list(range(8))}
#: In seconds. A call may have to compile for a GPU, on a busy machine.
PATIENCE = 600


#: What PyTorch's NCCL back end takes. gloo also takes int16.
NCCL_TYPES = (torch.uint8, torch.int8, torch.int32, torch.int64, torch.bool)
NCCL_TYPES += (torch.float16, torch.bfloat16, torch.float32, torch.float64)


class Died(Exception):
    pass


def _hold_to_nccl(collective):
    """Refuses the tensors that only gloo would take."""

    def checked(*arguments, **options):
        listed = [item for a in arguments for item in (a if isinstance(a, list) else [a])]
        tensors = [item for item in listed if isinstance(item, torch.Tensor)]
        assert len({(t.dtype, t.device) for t in tensors}) == 1, "NCCL needs one type and device"
        assert tensors[0].dtype in NCCL_TYPES, "NCCL lacks this type"
        assert all(t.is_contiguous() for t in tensors), "NCCL needs contiguous tensors"
        ranges = sorted((t.data_ptr(), t.data_ptr() + t.nbytes) for t in tensors if t.numel())
        assert all(a[1] <= b[0] for a, b in pairwise(ranges)), "NCCL's buffers may not overlap"
        # Only then is a workspace free for the next kernel on the stream.
        assert not options.get("async_op"), "the current stream must wait for NCCL's"
        return collective(*arguments, **options)

    return checked


def _one_at_a_time(measure, folder):
    """A call compiles while it is measured, before it sends. So only one rank need compile."""

    def locked(*arguments):
        with open(folder / "lock", "w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            return measure(*arguments)

    return locked


def _serve(pipe, process, folder, groups, timeout):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=process, world_size=max(groups))
    timeout = timedelta(seconds=timeout)
    made = {size: dist.new_group(members, timeout) for size, members in groups.items()}
    for name in ("all_to_all_single", "all_reduce", "all_gather"):
        setattr(dist, name, _hold_to_nccl(getattr(dist, name)))
    worker.measure = _one_at_a_time(worker.measure, folder)
    with contextlib.suppress(EOFError):
        while True:
            size, function, arguments = pickle.loads(pipe.recv_bytes())
            try:
                outcome = function(made[size], *arguments)
            except BaseException as error:
                # pytest's own failures are no `Exception`, and cannot be pickled.
                outcome = error if isinstance(error, Exception) else AssertionError(str(error))
                outcome.trace = traceback.format_exc()
            pipe.send_bytes(pickle.dumps(outcome))


class Ranks:
    def __init__(self, folder, groups=GROUPS, timeout=PATIENCE, method="forkserver", preload=()):
        """A child of a fork cannot use a GPU if an import has looked for one, so "spawn" those."""
        self._settings, self._method = (folder, groups, timeout), method
        self._preload = ["gdnjit", "pytest", "safetensors.torch", "torch._dynamo", *preload]
        self._groups, self._pipes, self._processes = groups, [], []

    def _start(self):
        # Only the server pays for the imports. pytest's own process has threads, so it cannot fork.
        context = multiprocessing.get_context(self._method)
        context.set_forkserver_preload(self._preload)
        (self._settings[0] / "store").unlink(missing_ok=True)
        for process in range(max(self._groups)):
            ours, theirs = context.Pipe()
            arguments = (theirs, process, *self._settings)
            self._processes.append(context.Process(target=_serve, args=arguments, daemon=True))
            self._processes[-1].start()
            theirs.close()
            self._pipes.append(ours)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        for process in self._processes:
            process.kill()
            process.join()
        self._pipes, self._processes = [], []

    def run(self, size, function, *arguments, must_succeed=True):
        """For each rank, what `function(group, *arguments)` gave, or else raised."""
        if not self._pipes:
            self._start()
        pipes, outcomes = [self._pipes[process] for process in self._groups[size]], {}
        for pipe in pipes:
            pipe.send_bytes(pickle.dumps((size, function, arguments)))
        while waiting := [pipe for pipe in pipes if pipe not in outcomes]:
            if not (ready := wait(waiting, PATIENCE)):
                self.stop()
                raise TimeoutError("a rank hangs")
            for pipe in ready:
                try:
                    outcomes[pipe] = pickle.loads(pipe.recv_bytes())
                except (EOFError, ConnectionError):
                    outcomes[pipe] = Died()
                if must_succeed and isinstance(error := outcomes[pipe], BaseException):
                    self.stop()  # The others may be waiting for it.
                    trace = getattr(error, "trace", "died")
                    raise AssertionError(f"rank {pipes.index(pipe)}: {trace}")
        return [outcomes[pipe] for pipe in pipes]


@contextlib.contextmanager
def watch_collectives(group):
    """Gives a list of (name, dtype, bytes sent, bytes received), and checks that it is complete."""
    seen, all_to_all, all_reduce = [], dist.all_to_all_single, dist.all_reduce

    def trade(received, sent, *counts, **options):
        assert counts[0][group.rank()] == counts[1][group.rank()] == 0
        seen.append(("all_to_all", sent.dtype, sent.nbytes, received.nbytes))
        all_to_all(received, sent, *counts, **options)

    def add(tensor, **options):
        seen.append(("all_reduce", tensor.dtype, tensor.nbytes, tensor.nbytes))
        all_reduce(tensor, **options)

    before = group._get_sequence_number_for_group()
    dist.all_to_all_single, dist.all_reduce = trade, add
    try:
        yield seen
    finally:
        dist.all_to_all_single, dist.all_reduce = all_to_all, all_reduce
    assert group._get_sequence_number_for_group() - before == len(seen)
