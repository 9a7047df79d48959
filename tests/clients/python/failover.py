"""redis-py in Sentinel mode. See ../failover/app.rs."""

import sys

from redis import RedisError, Sentinel

addresses = [(host, int(port)) for host, port in (word.split(":") for word in sys.argv[2:])]
sentinel = Sentinel(addresses, sentinel_kwargs={"socket_timeout": 0.5, "socket_connect_timeout": 0.5})
client = sentinel.master_for("mymaster", socket_timeout=3, socket_connect_timeout=3)
client.ping()
print("ready", flush=True)

for line in sys.stdin:
    verb, key, *value = line.split()
    try:
        if verb == "incr":
            print(client.incr(key), flush=True)
        else:
            print("won" if client.set(key, value[0], nx=True, ex=3600) else "lost", flush=True)
    except RedisError as error:
        print(repr(error), file=sys.stderr)
        print(f"error {type(error).__name__}", flush=True)
