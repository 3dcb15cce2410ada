"""How a training process on a CPU should hold its memory."""

# A step frees gigabytes, and the next needs them again. By default glibc gives them back to the system in between, and
# mapping them anew takes up to a third of the step. It reads these settings when a process starts.
KEEP_FREED_MEMORY = {"MALLOC_ARENA_MAX": "1", "MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}
