"""Show or clear the cache of compiled models and host builds."""

import argparse
from collections import defaultdict

from tilewright.cli.output import print_table, print_text
from tilewright.counting import byte_size


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=["show", "clear"], default="show", help="default: show")


def run(args: argparse.Namespace) -> int:
    from tilewright import cache

    if args.action == "clear":
        print_text(f"Freed {byte_size(cache.clear())} in {cache.root()}")
        return 0
    sizes = defaultdict(list)
    for entry in cache.entries():
        sizes[entry.kind].append(entry.size)
    total = sum(map(sum, sizes.values()))
    print_text(f"{cache.root()} holds {byte_size(total)} of at most {byte_size(cache.limit_bytes())}")
    rows = [(kind, len(found), byte_size(sum(found))) for kind, found in sorted(sizes.items())]
    print_table(("kind", "entries", "size"), rows)
    print_text(
        "TILEWRIGHT_CACHE moves it, TILEWRIGHT_CACHE_MB bounds it, and `tilewright cache clear` empties it."
    )
    return 0
