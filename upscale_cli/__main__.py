"""Where the process begins: Ctrl-C is in hand before anything slow is imported."""

import signal
import sys


def _interrupt(*_: object) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second one ends the process at once
    raise KeyboardInterrupt


def main() -> None:
    heeded = signal.getsignal(signal.SIGINT) is signal.default_int_handler  # not under nohup and the like
    try:
        if heeded:
            signal.signal(signal.SIGINT, _interrupt)
        from upscale_cli.cli import app

        app.main()
    except BaseException:
        # A library that is interrupted as it loads may raise an error of its own instead.
        if heeded and signal.getsignal(signal.SIGINT) is signal.SIG_DFL:
            sys.exit(130)
        raise
    finally:
        if heeded:
            signal.signal(signal.SIGINT, signal.SIG_DFL)


if __name__ == "__main__":
    main()
