"""Joining a running Ray cluster. Its machines have Tiffin installed, and the workspace mounted at the same path."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from tiffin.config.cluster import RayConfig
from tiffin.errors import TiffinError

ANSWER_SECONDS = 5


def connect(config: RayConfig) -> None:
    """Join the cluster, unless this process is in one already."""
    assert config.address, "without an address, Ray would start a cluster"
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # Its core reports a danger in each pool of workers that Ray Data has already averted.
    os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")
    import ray

    if ray.is_initialized():
        return
    # Ray prints news of dead workers on standard output, whatever `log_to_driver` says.
    ray._private.worker._worker_logs_enabled = False
    try:
        if config.address != "auto":
            # Ray itself keeps trying for minutes.
            host, _, port = config.address.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), ANSWER_SECONDS).close()
        ray.init(config.address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, RuntimeError, ray.exceptions.RayError) as error:
        raise TiffinError(
            f"Cannot join the Ray cluster at {config.address}: {_last_line(error)}. "
            "Start it with `ray start`, or change ray.address in tiffin.toml."
        ) from error


@contextmanager
def worker_errors() -> Iterator[None]:
    """Raise a worker's TiffinError as itself, and the loss of workers as a TiffinError. Bugs keep their traceback."""
    from ray import exceptions

    lost = (
        exceptions.RayActorError,
        exceptions.WorkerCrashedError,
        exceptions.NodeDiedError,
        exceptions.OutOfMemoryError,
        exceptions.ObjectLostError,
    )
    try:
        yield
    except Exception as error:
        causes = list(_causes(error))
        for cause in causes:
            # Ray's wrapper is of the cause's class too, but has a traceback for its message.
            if isinstance(cause, TiffinError) and not isinstance(cause, exceptions.RayError):
                raise cause from None
        if death := next((cause for cause in causes if isinstance(cause, lost)), None):
            raise TiffinError(
                f"The Ray cluster lost a worker ({type(death).__name__}); Ray's logs say why. "
                "Run the command again: finished work is kept."
            ) from error
        raise


def _causes(error: BaseException) -> Iterator[BaseException]:
    """The error and all that it wraps, as Ray's tasks, Ray Train and Python each do it."""
    yield error
    wrapped = [getattr(error, name, None) for name in ("cause", "health_check_failure", "__cause__")]
    for cause in [*wrapped, *getattr(error, "worker_failures", {}).values()]:
        if isinstance(cause, BaseException):
            yield from _causes(cause)


def _last_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[-1].rstrip(".")
