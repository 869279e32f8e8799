"""The sizes past which input is refused, and the words that refuse it."""

MAX_INPUT_BYTES = 64 << 20
MAX_OPS = 1_000_000
MAX_NESTING = 100
MAX_THREADS = 1024

TOO_LARGE = f"the input is larger than the limit of {MAX_INPUT_BYTES >> 20} MiB"
TOO_MANY_OPS = f"the input has more than the limit of {MAX_OPS:,} ops"
TOO_DEEP = f"nesting is deeper than the limit of {MAX_NESTING} levels"
