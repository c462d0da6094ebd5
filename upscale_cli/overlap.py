"""Working on a stream's next items while its user is busy with this one."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import repeat
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")


def overlapped(work: Callable[[T], U], items: Iterable[T], ahead: int = 2) -> Generator[U, None, None]:
    """`map` on `ahead` other threads. Unlike `Executor.map`, it does not take all of `items` at once."""
    pending: deque[Future[U]] = deque()
    with ThreadPoolExecutor(ahead) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def one_ahead(items: Iterator[T]) -> Generator[T, None, None]:
    """The items, none of which is None, each made on another thread. Close it to end that thread early."""
    with closing(overlapped(lambda same: next(same, None), repeat(items), 1)) as made:
        while (item := next(made)) is not None:
            yield item
