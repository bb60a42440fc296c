"""Batching and prefetching a stream of images in bounded memory."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

MAX_QUEUED_PIXELS = 1 << 23
_MAX_BATCH_SIZE, _MAX_QUEUE_LENGTH = 64, 128


def iter_batches[T](
    items: Iterable[T], get_size: Callable[[T], tuple[int, ...]], max_pixels: int
) -> Iterator[list[T]]:
    """Group consecutive items of equal height and width into batches of up to ``max_pixels``.

    Each batch's length is a power of two, so that shape-keyed caches stay small.
    """
    pending: list[T] = []

    def flush_pending() -> Iterator[list[T]]:
        while pending:
            batch = pending[: 1 << len(pending).bit_length() - 1]
            del pending[: len(batch)]
            yield batch

    for item in items:
        height, width = size = get_size(item)
        if pending and size != get_size(pending[0]):
            yield from flush_pending()
        pending.append(item)
        max_length = min(max_pixels // (height * width), _MAX_BATCH_SIZE)
        if len(pending).bit_count() == 1 and 2 * len(pending) > max_length:
            yield from flush_pending()
    yield from flush_pending()


def prefetch_items[T](items: Iterable[T], count_pixels: Callable[[T], int]) -> Generator[T]:
    """Yield ``items``, which a thread produces ahead until ``MAX_QUEUED_PIXELS`` are queued."""
    queue: deque[T] = deque()
    condition, is_stopped = threading.Condition(), threading.Event()

    def can_produce() -> bool:
        is_short = len(queue) < _MAX_QUEUE_LENGTH
        return is_stopped.is_set() or (
            is_short and sum(map(count_pixels, queue)) < MAX_QUEUED_PIXELS
        )

    def stop_waiting(_: object = None) -> None:
        with condition:
            is_stopped.set()
            condition.notify_all()

    def produce_items() -> None:
        for item in items:
            with condition:
                queue.append(item)
                condition.notify_all()
                condition.wait_for(can_produce)
            if is_stopped.is_set():
                return

    with ThreadPoolExecutor(1) as pool:
        producer = pool.submit(produce_items)
        producer.add_done_callback(stop_waiting)
        try:
            while True:
                with condition:
                    condition.wait_for(lambda: queue or is_stopped.is_set())
                    if not queue:
                        break
                    item = queue.popleft()
                    condition.notify_all()
                yield item
        finally:
            stop_waiting()
        producer.result()
