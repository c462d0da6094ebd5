"""Who shows a download as it goes. The command line sets a bar here; a library's caller sees nothing."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar

Arrived = Callable[[int], None]  # told how many more bytes are in hand; negative when some are discarded
Watch = Callable[[str, int], AbstractContextManager[Arrived]]  # given a title and the bytes to come

WATCH: ContextVar[Watch] = ContextVar("watch", default=lambda title, size: nullcontext(lambda count: None))
