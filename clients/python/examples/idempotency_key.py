"""A payment request arrives twice, and the card is charged once."""

import os
import uuid

import nxkv


def charge() -> str:
    print("charging the card")
    return "receipt 1"


with nxkv.Client(os.environ.get("NXKV_ENDPOINTS", nxkv.LOCAL_ENDPOINTS)) as kv:
    key = f"payment/{uuid.uuid4()}"
    for _ in range(2):
        try:
            print("got", kv.once(key, charge).decode())
        except nxkv.UnderWayError:
            print("ask again later")
