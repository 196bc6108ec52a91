"""Starting an attempt's process, and reading its messages and its log."""

import queue
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from typing import IO, Self, cast

from dlmsvdd.workers.messages import Crashed, Logged, Message, Task, from_line, to_line

EXIT_SECONDS = 5
MAX_LINE_BYTES, MAX_LINES = 2000, 500  # of what an attempt prints


class AttemptProcess:
    """Starts `workers.attempt` on a task. Leaving the `with` block ends it, and so does this process's death."""

    def __init__(self, task: Task) -> None:
        task.folder.mkdir(parents=True)
        self._process = subprocess.Popen(
            # -P keeps the working folder off sys.path, where it could shadow a package.
            [sys.executable, "-P", "-m", "dlmsvdd.workers.attempt"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            # In a folder of its own, a backbone's name cannot be read as a relative path on the server.
            cwd=task.folder,
            # Ctrl-C reaches the worker alone, which can then tell a stop from a crash.
            start_new_session=True,
        )
        self.pid = self._process.pid
        self._stdin = cast(IO[bytes], self._process.stdin)
        self._messages: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._logger = threading.Thread(target=self._read_log, name="attempt-log", daemon=True)
        self._logger.start()
        threading.Thread(target=self._listen, name="attempt-output", daemon=True).start()
        with suppress(BrokenPipeError):
            self._stdin.write(to_line(task))
            self._stdin.flush()

    def receive(self, timeout: float) -> Message | None:
        try:
            return self._messages.get(timeout=timeout)
        except queue.Empty:
            return None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(BrokenPipeError):
            self._stdin.close()
        try:
            self._process.wait(EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _listen(self) -> None:
        with cast(IO[bytes], self._process.stdout) as lines:
            for line in lines:
                # Not a message: a line cut short by a kill, or one printed while the interpreter started.
                with suppress(ValueError):
                    self._messages.put(from_line(line))
        self._logger.join(EXIT_SECONDS)  # so that its last words come first
        # Only read if the process ended without sending an outcome.
        self._messages.put(Crashed(cause=_describe_exit(self._process.wait())))

    def _read_log(self) -> None:
        with cast(IO[bytes], self._process.stderr) as stream:
            for number, line in enumerate(iter(lambda: stream.readline(MAX_LINE_BYTES), b"")):
                if number < MAX_LINES and line.strip():
                    self._messages.put(Logged(line=line.decode(errors="replace").rstrip()))


def _describe_exit(status: int) -> str:
    if status >= 0:
        return f"its process exited with status {status}"
    hint = ", as happens when memory runs out" if -status == signal.SIGKILL else ""
    return f"its process was killed by signal {-status}{hint}"
