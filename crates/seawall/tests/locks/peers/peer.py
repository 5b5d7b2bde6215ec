"""A Python service on the same mutexes; mod.rs describes its orders. Its argument is Seawall's URL."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import redis

LEASE_SECONDS = 8
client = redis.Redis.from_url(sys.argv[1].split("?")[0])
counting = threading.Event()


def lock(name: str) -> "redis.lock.Lock":
    return client.lock(name, timeout=LEASE_SECONDS, sleep=0.005)


def count(name: str, file: Path) -> int:
    writes = 0
    while counting.is_set():
        with lock(name):
            value = int(file.read_text())
            time.sleep(0.001)
            file.write_text(str(value + 1))
        writes += 1
        # The recipe has no queue: a thread that comes straight back never lets another in.
        time.sleep(0.005)
    return writes


for line in sys.stdin:
    order, _, rest = line.rstrip("\n").partition(" ")
    answer: object = "done"
    if order == "use":
        name, held = rest, lock(rest)
    elif order == "take":
        held.acquire()
    elif order == "give":
        held.release()
    elif order == "probe":
        answer = "free" if held.acquire(blocking=False) else "busy"
        if answer == "free":
            held.release()
    elif order == "count":
        counting.set()
        threads = ThreadPoolExecutor()
        counters = [threads.submit(count, name, Path(rest.partition(" ")[2])) for _ in range(2)]
    elif order == "stop":
        counting.clear()
        answer = sum(counter.result() for counter in counters)
    print("@@", answer, flush=True)
