"""Runs commands that may crash or hang, and always comes back."""

import contextlib
import os
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

#: Of one command's output, the end is kept.
MOST_OUTPUT_BYTES = 1_000_000


@dataclass(frozen=True)
class Command:
    words: Sequence[str | Path | int]
    #: On top of the kit's own environment.
    env: Mapping[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return shlex.join(map(str, self.words))


@dataclass
class Outcome:
    command: Command
    #: An exit status. "hung" is silent for too long, and "cut" is still running at the deadline.
    end: int | Literal["hung", "cut"]
    output: str


class _Process:
    def __init__(self, command: Command, folder: Path, env: Mapping[str, str]) -> None:
        self.command, self.output = command, tempfile.TemporaryFile()  # noqa: SIM115
        self.size, self.last_heard = 0, time.monotonic()
        # In a group of its own, so that its workers and ranks can be ended with it.
        self.process = subprocess.Popen(
            list(map(str, command.words)),
            cwd=folder,
            env={**env, **command.env},
            stdin=subprocess.DEVNULL,
            stdout=self.output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    def get_silence(self) -> float:
        if (size := os.fstat(self.output.fileno()).st_size) != self.size:
            self.size, self.last_heard = size, time.monotonic()
        return time.monotonic() - self.last_heard

    def finish(self, end: int | Literal["hung", "cut"]) -> Outcome:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        # A process that is stuck in the driver may not die.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(2)
        with self.output as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - MOST_OUTPUT_BYTES))
            return Outcome(self.command, end, file.read().decode(errors="replace"))


@dataclass
class Runner:
    folder: Path
    env: Mapping[str, str]
    #: On the clock of `time.monotonic`. A signal's handler may bring it forward.
    deadline: float

    def is_out_of_time(self) -> bool:
        return time.monotonic() >= self.deadline

    def run(self, commands: Sequence[Command], at_once: int, silence: float) -> Iterator[Outcome]:
        """Gives an outcome for each command, as it ends."""
        waiting, running = list(commands), list[_Process]()
        try:
            while running or (waiting and not self.is_out_of_time()):
                while waiting and len(running) < at_once and not self.is_out_of_time():
                    running.append(_Process(waiting.pop(0), self.folder, self.env))
                time.sleep(0.05)
                for each in list(running):
                    end: int | Literal["hung", "cut"] | None = each.process.poll()
                    if end is None and each.get_silence() > silence:
                        end = "hung"
                    elif end is None and self.is_out_of_time():
                        end = "cut"
                    if end is not None:
                        running.remove(each)
                        yield each.finish(end)
            yield from (Outcome(command, "cut", "") for command in waiting)
        finally:
            for each in running:
                each.finish("cut")
