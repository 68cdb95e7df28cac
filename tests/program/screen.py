import contextlib
import os
import pty


def screen_of(program, *arguments, **variables):
    """What a successful command writes to standard error when that is a terminal."""
    ours, theirs = pty.openpty()
    written = b""
    with program.start(*arguments, stderr=theirs, env={"TERM": "xterm", "LC_ALL": "C.UTF-8", **variables}) as process:
        os.close(theirs)
        with contextlib.suppress(OSError):  # how a terminal tells of its end
            while chunk := os.read(ours, 1 << 16):
                written += chunk
    os.close(ours)
    assert process.returncode == 0, written
    return written.decode()
