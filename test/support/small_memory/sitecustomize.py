"""A machine whose memory holds one policy: whichever worker has the lock."""

import fcntl
import os

import psutil

_measure = psutil.virtual_memory
_lock = os.open(os.environ["MEMORY_LOCK"], os.O_CREAT | os.O_WRONLY)


def _virtual_memory():
    try:
        fcntl.flock(_lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return _measure()._replace(available=1000)
    return _measure()


psutil.virtual_memory = _virtual_memory
