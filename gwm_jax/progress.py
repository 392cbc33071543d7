"""Progress bars that leave the process as they found it."""

import threading

import tqdm


class Bar(tqdm.tqdm):
    """tqdm's own starts a thread that outlives it, and its lock fixes how processes are started."""

    monitor_interval = 0


Bar.set_lock(threading.RLock())
