"""What the two Python drivers share."""

import os

import nxkv

SETTINGS = {
    "endpoints": os.environ["ENDPOINTS"],
    "timeout": int(os.environ["TIMEOUT_MS"]) / 1000,
    "token": os.environ.get("TOKEN"),
    "tls_ca": os.environ.get("TLS_CA"),
}


class ToldToFail(Exception):
    pass


def work():
    print("working", flush=True)
    if (result := input()) == "fail":
        raise ToldToFail
    return result


def say(answer):
    match answer:
        case ToldToFail():
            answer = "failed"
        case nxkv.UnderWayError():
            answer = "under way"
        case nxkv.Error():
            answer = f"{type(answer).__name__.removesuffix('Error')}: {answer}".replace("\n", " ")
        case bool():
            answer = str(answer).lower()
        case bytes():
            answer = answer.decode()
    print(answer, flush=True)
