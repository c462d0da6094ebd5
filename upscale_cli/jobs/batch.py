"""Many files on this machine: threads that each take a few from source to result, around shared devices."""

import os
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

from upscale_cli.atomic import Occupied, clear_leftovers, staged
from upscale_cli.errors import SrupError, UsageError
from upscale_cli.jobs.job import Job, cause
from upscale_cli.jobs.kinds import format_named, open_job
from upscale_cli.jobs.lane import Lane, Unloadable
from upscale_cli.jobs.method import Method
from upscale_cli.jobs.plan import Outcome, Status, Task
from upscale_cli.jobs.planes import Enlarger
from upscale_cli.jobs.records import FOLDER, Found, Records, Stamp, stamp
from upscale_cli.jobs.request import Request
from upscale_cli.options import cores

WAKE_SECONDS = 0.2  # on Windows, Ctrl-C does not end a wait
GROUP_FILES = 32
GROUP_BYTES = 256 << 10
MEMORY_PER_CORE = 256 << 20  # for the pictures in flight; one that needs more than all of it runs alone


@dataclass(frozen=True)
class Order:
    """All that a batch does to each of its files."""

    request: Request  # its device may be several, with commas between
    output: Path
    overwrite: bool = False


class Stopped(Exception):
    """The batch is ending, and this file is left for the next run."""


class Batch:
    def __init__(self, order: Order) -> None:
        self.order = order
        self._records = Records(order.output)
        engine = order.request.engine
        self._lanes = [Lane(replace(engine, device=device.strip())) for device in engine.device.split(",")]
        lane = self._lanes[0]
        self._method = Method(order.request, lane)
        Enlarger(lane, order.request)  # refuses what the model cannot do, once for all files
        self._threads = cores() + len(self._lanes)
        self._allowance = MEMORY_PER_CORE * max(cores(), 2 * len(self._lanes))
        self._in_flight = 0
        self._users = dict.fromkeys(self._lanes, 0)
        self._change = threading.Condition()

    @property
    def note(self) -> str | None:
        """Why a GPU was passed over, once a model has run."""
        return self._lanes[0].engine.note

    def close(self) -> None:
        for lane in self._lanes:
            lane.close()

    def assess(self, task: Task) -> Outcome:
        """What a run would do with this task, without doing it."""
        try:
            if self._may_replace(task) is None:
                return Outcome(task.source, Status.CURRENT, task.name)
            self._job(task, self._lanes[0])
        except (SrupError, OSError) as error:
            return _failure(task, error)
        return Outcome(task.source, Status.PLANNED, task.name)

    def run(self, tasks: Sequence[Task]) -> Generator[Outcome, None, None]:
        """Outcomes as they come. Closing the generator stops the work and removes what was half done."""
        groups = grouped(tasks, min(GROUP_FILES, len(tasks) // self._threads))
        stop = threading.Event()
        running: set[Future[list[Outcome]]] = set()
        with ThreadPoolExecutor(self._threads, "srup-file") as pool:
            try:
                while True:
                    for group in islice(groups, 2 * self._threads - len(running)):
                        running.add(pool.submit(self._run_group, group, stop))
                    if not running:
                        return
                    for future in wait(running, WAKE_SECONDS, FIRST_COMPLETED).done:
                        running.remove(future)
                        yield from future.result()
            except KeyboardInterrupt:
                stop.set()
                for future in running:  # what they have written by now must be told
                    yield from future.result()
                raise
            finally:
                stop.set()

    def _run_group(self, group: list[Task], stop: threading.Event) -> list[Outcome]:
        """Small pictures are all started before any is written, so that they reach the device together."""
        outcomes: list[Outcome] = []
        started: list[tuple[Task, Callable[[], Outcome]]] = []

        @contextmanager
        def contained(task: Task) -> Iterator[None]:
            _check(stop)
            try:
                yield
            except (Stopped, Unloadable):
                raise
            except Exception as error:  # whatever one file does to a decoder, the rest go on
                outcomes.append(_failure(task, error))

        with self._least_used_lane() as lane, suppress(Stopped):
            for task in group:
                with contained(task):
                    if (overwrite := self._may_replace(task)) is None:
                        outcomes.append(Outcome(task.source, Status.CURRENT, task.name))
                        continue
                    job, source = self._open(task, lane)
                    finish = partial(self._finish, task, job, source, overwrite, stop)
                    if job.start_if_small():
                        started.append((task, finish))
                    else:
                        with self._room_for(job.memory):
                            outcomes.append(finish())
            for task, later in started:
                with contained(task):
                    outcomes.append(later())
        return outcomes

    def _may_replace(self, task: Task) -> bool | None:
        """Whether the task may replace a file under its name; None if its result is there already."""
        try:
            found = self._records.find(task.name, Path(task.source), self._method.made)
        except Occupied:
            if self.order.overwrite:
                return True
            raise
        if found is Found.FINISHED:
            return None
        if self.order.overwrite or found is Found.STALE:
            return True
        if found is Found.MISSING:
            return False
        why = "was made from another picture" if found is Found.ANOTHERS else "is not as srup wrote it"
        raise Occupied(self.order.output / task.name, f"exists and {why}")

    def _open(self, task: Task, lane: Lane) -> tuple[Job, Stamp]:
        # Stamped before it is read: a source that changes in between is then found stale, never current.
        with Path(task.source).open("rb") as file:
            source = stamp(file)
        return self._job(task, lane), source

    def _job(self, task: Task, lane: Lane) -> Job:
        format = format_named(os.path.splitext(task.name)[1])
        return open_job(Path(task.source), self.order.request.given(format=format), lane)

    def _finish(self, task: Task, job: Job, source: Stamp, overwrite: bool, stop: threading.Event) -> Outcome:
        _check(stop)
        target = self.order.output / task.name
        if "/" in task.name:
            target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with staged(target, overwrite=overwrite, source=os.stat(task.source)) as file:
                report = job.write(file, lambda _: _check(stop))
                result = stamp(file, renamed_next=True)
                self._records.add(task.name, Path(task.source), source, result, self._method.stated(job.used))
        except Occupied:
            if self._may_replace(task) is not None:
                raise
            return Outcome(task.source, Status.CURRENT, task.name)  # another run was quicker
        return Outcome(task.source, Status.WRITTEN, task.name, report=report)

    @contextmanager
    def _least_used_lane(self) -> Iterator[Lane]:
        with self._change:
            lane = min(self._lanes, key=self._users.__getitem__)
            self._users[lane] += 1
        try:
            yield lane
        finally:
            with self._change:
                self._users[lane] -= 1

    @contextmanager
    def _room_for(self, memory: int) -> Iterator[None]:
        with self._change:
            self._change.wait_for(lambda: not self._in_flight or self._in_flight + memory <= self._allowance)
            self._in_flight += memory
        try:
            yield
        finally:
            with self._change:
                self._in_flight -= memory
                self._change.notify_all()


@contextmanager
def output_folder(output: Path, tasks: Sequence[Task]) -> Iterator[None]:
    """Make sure that results can be written, and clear what dead runs left, before the work and after."""

    def clear() -> None:
        for folder in {os.path.dirname(task.name) for task in tasks} | {""}:
            clear_leftovers(output / folder)

    clear()
    try:
        (output / FOLDER).mkdir(parents=True, exist_ok=True)
        with suppress(Stopped), staged(output / f"{FOLDER}-trial", overwrite=True):
            raise Stopped
    except OSError as error:
        raise UsageError(f"cannot write to {output}: {error.strerror}") from error
    yield
    clear()


def grouped(tasks: Sequence[Task], most: int, most_bytes: int = GROUP_BYTES) -> Iterator[list[Task]]:
    """Runs of up to `most` tasks with small files; a large file goes alone."""
    group: list[Task] = []
    size = 0
    for task in tasks:
        if group and (len(group) >= most or size + task.size > most_bytes):
            yield group
            group, size = [], 0
        group.append(task)
        size += task.size
    if group:
        yield group


def _failure(task: Task, error: Exception) -> Outcome:
    return Outcome(task.source, Status.FAILED, task.name, cause(error, str(Path(task.source))))


def _check(stop: threading.Event) -> None:
    if stop.is_set():
        raise Stopped
