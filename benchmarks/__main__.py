"""Run the benchmarks that are named, or all of them. Leave the machine otherwise idle."""

import importlib
import os
import platform
import sys

NAMES = (
    "forest",
    "estimator",
    "pooled",
    "networks",
    "certificates",
    "scale",
    "cluster",
    "reading",
    "waiting",
    "release",
    "adult",
    "encoding",
    "audit",
    "levels",
    "shipped",
    "subgroups",
    "labels",
    "memorization",
)


def main(names: list[str]) -> None:
    """Print the machine, and then each benchmark's ratios beside their targets."""
    unknown = set(names) - set(NAMES)
    if unknown:
        sys.exit(f"No benchmark {unknown.pop()!r}. Choose from {', '.join(NAMES)}.")
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    for name in names or NAMES:
        for ratio in importlib.import_module(f"benchmarks.{name}").run():
            print(ratio, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
