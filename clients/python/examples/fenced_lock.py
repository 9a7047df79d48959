"""A job's write is refused if its lock has passed to another, however long this process was paused."""

import os

import nxkv

endpoints = os.environ.get("NXKV_ENDPOINTS", nxkv.LOCAL_ENDPOINTS)
with nxkv.Client(endpoints) as kv, kv.lock("report/lock", ttl=10) as lock:
    written = kv.txn(when=[lock.fence], then=[nxkv.op.set("report/body", "all is well")])
    print("written" if written else "refused")
