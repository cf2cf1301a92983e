"""Worker processes that end with the block that started them.

The pools of `multiprocessing` and joblib leave a resource tracker running until Python exits, and the former also runs
the caller's script again in each worker. These are plain subprocesses that exchange pickles over their own pipes.
"""

import os
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from queue import SimpleQueue
from subprocess import PIPE, Popen
from typing import Any

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


@contextmanager
def process_pool(count: int) -> Iterator[Callable[[Callable[[Any], Any], Any], Any]]:
    """Yield `call(function, argument)`, which any thread may use to run an importable function in an idle worker."""
    idle: SimpleQueue[Popen[bytes]] = SimpleQueue()

    def call(function: Callable[[Any], Any], argument: Any) -> Any:
        worker = idle.get()
        try:
            result, error = _exchange(worker, pickle.dumps((function, argument)))
        finally:
            idle.put(worker)
        if error:
            raise error
        return result

    with ExitStack() as stack:
        for _ in range(count):
            idle.put(stack.enter_context(_worker()))
        yield call


@contextmanager
def _worker() -> Iterator[Popen[bytes]]:
    """In a session of its own, so that Ctrl-C reaches only the parent. If the parent dies, the closed pipe ends it."""
    command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
    environment = os.environ | ONE_THREAD | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    worker = Popen(command, stdin=PIPE, stdout=PIPE, env=environment, start_new_session=True)
    try:
        yield worker
    finally:
        worker.kill()
        with suppress(BrokenPipeError), worker:  # closes the pipes, and waits
            pass


def _exchange(worker: Popen[bytes], request: bytes) -> Any:
    assert worker.stdin
    assert worker.stdout
    try:
        worker.stdin.write(request)
        worker.stdin.flush()
        return pickle.load(worker.stdout)
    except (BrokenPipeError, EOFError, pickle.UnpicklingError):
        raise ChildProcessError("a worker process died, perhaps for lack of memory") from None


def serve() -> None:
    """A worker's main loop."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a job prints must not get among the answers
    with suppress(EOFError, BrokenPipeError), answers:
        while True:
            function, argument = pickle.load(sys.stdin.buffer)
            try:
                answer = pickle.dumps((function(argument), None))
            except Exception as error:
                answer = pickle.dumps((None, error))
            answers.write(answer)
            answers.flush()
