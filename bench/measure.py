"""Measures nxkv, and prints the tables of docs/performance.md."""

import argparse
import os
import signal
from pathlib import Path

from compare import FOLLOWER_LOADS, GRPC_LOADS, LOADS, Comparison, Figures, Row, compare_load, median_pause_ms
from costs import DEPTHS, list_costs, sorted_set_costs
from delays import Delays
from floor import floor
from lasting import fill, large_values, rejoin, scale, soak
from neighbours import HEAVY_LOADS, beside
from settled import settled
from stores import NXKV, Etcd, Nxkv, output
from tables import table_head, table_row


def prepare(what: str, scratch: Path) -> Comparison:
    if what == "distant":
        delays = Delays(scratch)
        delays.build()
        caption = f"{delays.one_way_us / 1000:g} ms each way between nodes, and {delays.sync_us / 1000:g} ms syncs"
        return Comparison(caption, GRPC_LOADS, delays)
    if what == "follower":
        return Comparison("clients on a follower, or on Redis's primary", FOLLOWER_LOADS, on_follower=True)
    return Comparison("three nodes and the load on one machine", LOADS)


def compare(scratch: Path, comparison: Comparison, runs: int, seconds: int, only: str, plot: Path | None) -> None:
    loads = [load for load in comparison.loads if only in load.title]
    if not loads:
        raise SystemExit(f"no load of this comparison has {only!r} in its name")
    for command in ((NXKV, "--version"), ("etcd", "--version"), ("redis-server", "--version")):
        print(output(*command).splitlines()[0])
    print(f"{os.cpu_count()} cores; medians of {runs} runs of {seconds} s; {comparison.caption}")
    print(f"floor: {floor(scratch, comparison.delays)}")

    def rate(it: Figures) -> str:
        if it.highest < 1000:
            return f"{it.per_second:.0f} ({it.lowest:.0f}-{it.highest:.0f})"
        return f"{it.per_second:,.0f} ({it.lowest / 1000:.1f}-{it.highest / 1000:.1f}k)"

    def latency(it: Figures) -> str:
        return f"{it.p50_ms:.2f} / {it.p99_ms:.1f}"

    latencies = ("nxkv p50 / p99 ms", "Peer p50 / p99 ms", "Ratio of p99s")
    table_head("Load", "nxkv, a second", "Peer", "Peer, a second", "Ratio", *latencies)
    rows = []
    for load in loads:
        rows.append(row := compare_load(scratch, comparison, load, runs, seconds))
        ours, theirs = row.ours, row.theirs
        rates = (rate(ours), row.peer, rate(theirs), f"{ours.per_second / theirs.per_second:.2f}")
        table_row(row.load, *rates, latency(ours), latency(theirs), f"{ours.p99_ms / theirs.p99_ms:.2f}")
    if plot:
        draw(rows, comparison.caption, plot)


def failover(scratch: Path, runs: int) -> None:
    table_head("The leader gets", "nxkv pauses, ms", "etcd pauses, ms")
    for how in (signal.SIGKILL, signal.SIGTERM):
        table_row(how.name, *(f"{median_pause_ms(scratch, kind, how, runs):.0f}" for kind in (Nxkv, Etcd)))


def collections(scratch: Path, seconds: int) -> None:
    table_head("Command", "Pipeline", "Caller's wait, µs", "Ratio", "Node's CPU, µs", "Ratio")
    for name, costs in (("RPUSH and LPOP in turn", list_costs), ("ZADD of a new score", sorted_set_costs)):
        small, large = (costs(scratch, size, seconds) for size in (1_000, 1_000_000))
        for depth, few, many in zip(DEPTHS, small, large, strict=True):
            cells = ((f"{a:.0f} / {b:.0f}", f"{b / a:.1f}") for a, b in zip(few, many, strict=True))
            table_row(name, depth, *(cell for pair in cells for cell in pair))


def neighbours(scratch: Path, seconds: int, only: str) -> None:
    waits = ("Idle, ms", "Median, ms", "Worst, ms", "Failed claims")
    table_head("Load", *waits, "Elections", "Peak memory, MiB", "The heavy callers", "Refused / unknown / dropped")
    for name, load in HEAVY_LOADS.items():
        if only in name:
            table_row(name, *beside(scratch, load, seconds))


def draw(rows: list[Row], caption: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 1 + 0.45 * len(rows)), layout="constrained")
    axes = figure.subplots()
    bars = [(at - 0.2, "nxkv", row.ours) for at, row in enumerate(rows)]
    bars += [(at + 0.2, row.peer, row.theirs) for at, row in enumerate(rows)]
    for name, colour in (("nxkv", "#1f6fb2"), ("etcd", "#9aa5ad"), ("Redis", "#d9825b")):
        places = [at for at, store, _ in bars if store == name]
        rates = [it.per_second / 1000 for _, store, it in bars if store == name]
        if places:
            axes.bar_label(
                axes.barh(places, rates, 0.38, color=colour, label=name),
                fmt=lambda it: f"{it:.{1 if it >= 1 else 2}f}",
                padding=3,
            )
    axes.set_yticks(range(len(rows)), [row.load for row in rows])
    axes.invert_yaxis()
    axes.set_xlabel(f"thousands a second; {caption}")
    axes.margins(x=0.08, y=0.02)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, loc="outside upper right", ncols=3)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    measures = ["compare", "rates", "distant", "follower", "failover", "scale", "soak", "collections", "neighbours"]
    measures += ["fill", "rejoin", "large", "settled"]
    parser.add_argument("what", nargs="?", default="compare", choices=measures,
                        help="compare, the default, is rates and then failover; distant is the rates with slower links "
                             "and disks, and follower with the clients on a follower")  # fmt: skip
    parser.add_argument("--scratch", type=Path, required=True, help="where data goes; its disk is what is measured")
    parser.add_argument("--runs", type=int, default=5, help="of each load on each store")
    parser.add_argument("--seconds", type=int, default=5, help="of each run")
    parser.add_argument("--only", default="", help="only the loads whose names have this text")
    parser.add_argument("--plot", type=Path, help="draw the rates in this image file")
    parser.add_argument("--keys", type=int, nargs="+", help="the sizes for fill, scale, rejoin and settled")
    parser.add_argument("--mib", type=int, default=1024, help="of values, for large")
    parser.add_argument("--beside", nargs="+", default=[], metavar="NXKV", help="other builds, for soak and settled")
    parser.add_argument("--minutes", type=int, default=10, help="for soak")
    options = parser.parse_args()
    # So that the `with` blocks end their processes.
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    if options.what in ("compare", "rates", "distant", "follower"):
        comparison = prepare(options.what, options.scratch)
        compare(options.scratch, comparison, options.runs, options.seconds, options.only, options.plot)
    if options.what in ("compare", "failover"):
        failover(options.scratch, options.runs)
    if options.what == "fill":
        fill(options.scratch, options.keys or [1_500_000], options.runs)
    if options.what == "scale":
        scale(options.scratch, sorted(options.keys or [1_500_000, 5_000_000, 10_000_000]))
    if options.what == "rejoin":
        for count in options.keys or [3_000_000]:
            rejoin(options.scratch, count)
    if options.what == "large":
        large_values(options.scratch, options.mib)
    if options.what == "settled":
        sizes = sorted(options.keys or [1_000_000, 10_000_000])
        settled(options.scratch, [NXKV, *options.beside], sizes, options.seconds)
    if options.what == "soak":
        soak(options.scratch, [NXKV, *options.beside], options.minutes)
    if options.what == "collections":
        collections(options.scratch, options.seconds)
    if options.what == "neighbours":
        neighbours(options.scratch, options.seconds, options.only)


if __name__ == "__main__":
    main()
