"""Answers that take seconds to work out and do not change, kept in the user's cache folder."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from platformdirs import user_cache_path

from upscale_cli.atomic import staged


def remembered(key: tuple, work_out: Callable[[], Any], on_crash: Any = None) -> Any:
    """`on_crash` is what later runs take if working it out kills the process, as a GPU's driver can."""
    path = (
        user_cache_path("srup", appauthor=False) / "answers" / hashlib.sha256(repr(key).encode()).hexdigest()
    )
    with suppress(OSError, ValueError):
        return json.loads(path.read_bytes())

    def keep(answer: Any) -> None:
        with suppress(OSError):  # a read-only home only loses the shortcut
            path.parent.mkdir(parents=True, exist_ok=True)
            if answer is None:
                return path.unlink(missing_ok=True)
            with staged(path, overwrite=True) as file:
                file.write(json.dumps(answer).encode())

    keep(on_crash)
    answer = None
    try:
        return (answer := work_out())
    finally:
        keep(answer)
