"""A batch on a Dask cluster whose workers see the same files under the same paths.

Workers write results and records themselves, and skip what is finished. So a task that Dask runs again after
a worker's death repeats only what was lost.
"""

import logging
import os
from collections import Counter
from collections.abc import Generator, Sequence
from concurrent.futures import CancelledError
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from typing import Any
from uuid import uuid4

from upscale_cli import catalog
from upscale_cli.errors import SrupError, UsageError, import_extra
from upscale_cli.jobs.batch import Batch, Order, grouped
from upscale_cli.jobs.plan import Outcome, Status, Task
from upscale_cli.jobs.records import FOLDER
from upscale_cli.options import cores

CHUNK_FILES = 128
CHUNK_BYTES = 32 << 20
QUEUED = 2000  # chunks that the scheduler knows of at a time
CONNECT_SECONDS = 10
THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")


def run_on_cluster(address: str, order: Order, tasks: Sequence[Task]) -> Generator[Outcome, None, None]:
    distributed = import_extra("distributed", "cluster", "--cluster")
    # It logs a lost scheduler with a traceback; the same fault reaches us below, through the futures.
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    try:
        distributed.comm.get_address_host_port(address)
    except ValueError as error:
        raise UsageError(f"--cluster takes an address such as tcp://host:8786, not '{address}'") from error
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except OSError as error:
        raise UsageError(f"no Dask scheduler answers at {address}") from error

    model = order.request.engine.model
    if model.lower() not in catalog.BUILT_IN and os.path.exists(model):
        model = os.path.abspath(model)
    order = replace(order, request=order.request.given(model=model), output=order.output.absolute())
    here, run = os.getcwd(), uuid4().hex
    with client:
        workers = client.nthreads()
        slots = max(1, sum(workers.values()))
        crowds = Counter(map(distributed.comm.get_address_host, workers))
        chunks = grouped(tasks, min(CHUNK_FILES, len(tasks) // (4 * slots)), CHUNK_BYTES)
        sent: dict[Any, list[Task]] = {}
        completed = distributed.as_completed(loop=client.loop)

        def send(chunk: list[Task]) -> None:
            future = client.submit(_run_chunk, run, order, here, crowds, chunk, pure=False)
            sent[future] = chunk
            completed.add(future)

        for chunk in islice(chunks, QUEUED):
            send(chunk)
        for future in completed:
            chunk = sent.pop(future)
            try:
                outcomes = future.result()
            except distributed.KilledWorker:
                if len(chunk) == 1:
                    yield Outcome(chunk[0].source, Status.FAILED, chunk[0].name, "its workers kept dying")
                else:  # find the file that kills them, and save the others
                    for task in chunk:
                        send([task])
            except CancelledError as error:
                raise SrupError("lost the scheduler; the same command goes on from here") from error
            except SrupError:
                raise
            except Exception as error:
                raise SrupError(f"the cluster failed: {type(error).__name__}: {error}") from error
            else:
                yield from outcomes
            for chunk in islice(chunks, 1):
                send(chunk)


@lru_cache(maxsize=1)
def _batch(run: str, order: Order) -> Batch:
    """A worker loads its model once a run; between runs, the weight file may have changed."""
    return Batch(order)


def _take_cores(crowds: Counter[str]) -> None:
    """Dask's nanny holds each worker to one thread. Take this one's share of its machine instead."""
    from distributed import comm, get_worker

    if (worker := get_worker()).nanny:
        share = max(1, cores() // max(1, crowds[comm.get_address_host(worker.address)]))
        os.environ.update({name: str(share) for name in THREAD_LIMITS if os.getenv(name) == "1"})


def _run_chunk(run: str, order: Order, folder: str, crowds: Counter[str], chunk: list[Task]) -> list[Outcome]:
    if not (order.output / FOLDER).is_dir():
        raise UsageError(f"a worker cannot see {order.output}; --cluster needs a shared file system")
    _take_cores(crowds)
    given = {task.name: task.source for task in chunk}
    absolute = [replace(task, source=os.path.join(folder, task.source)) for task in chunk]
    return [replace(done, source=given[done.name or ""]) for done in _batch(run, order).run(absolute)]
