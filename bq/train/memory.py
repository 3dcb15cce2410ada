"""How a training process on a CPU should hold its memory. These are read when a process starts."""

# A step frees gigabytes, and the next needs them again. By default glibc gives them back to the system in between, and
# mapping them anew takes up to a quarter of the step. Its caches of small blocks would keep freed ones from merging.
_MALLOC = {"arena_max": 1, "mmap_max": 0, "trim_threshold": 2**40, "tcache_count": 0, "mxfast": 0}

KEEP_FREED_MEMORY = {
    "GLIBC_TUNABLES": ":".join(f"glibc.malloc.{name}={value}" for name, value in _MALLOC.items()),
    "LRU_CACHE_CAPACITY": "64",  # torch keeps a plan for each shape of product, and packed batches seldom repeat one
}
