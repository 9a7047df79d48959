"""Two players grab for one gold bucket, and exactly one gets it."""

import os

import nxkv

with nxkv.Client(os.environ.get("NXKV_ENDPOINTS", nxkv.LOCAL_ENDPOINTS)) as kv:

    def grab(player: str, ttl: float | None = None) -> None:
        print(f"SETNX goldbucket {player} -> {1 if kv.set_nx('goldbucket', player, ttl) else 0}")

    grab("100")
    grab("200")
    if item := kv.get("goldbucket"):
        print("GET goldbucket ->", item.value.decode())

    # Deleting the key frees the bucket.
    print("DEL goldbucket ->", kv.delete("goldbucket"))
    with kv.watch("goldbucket") as changes:
        grab("200", ttl=0.5)
        # So does its TTL.
        next(event for event in changes if event.kind is nxkv.EventKind.EXPIRE)
    print("goldbucket expired")
    grab("100")
    print("DEL goldbucket ->", kv.delete("goldbucket"))
