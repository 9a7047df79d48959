"""Usage: nxkv lock report -- python3 fenced_write.py DATABASE TEXT"""

import os
import sqlite3
import sys

# The check and the write are one statement, so no pause can come between them.
WRITE = """
    INSERT INTO report (id, body, token) VALUES (1, :body, :token)
    ON CONFLICT (id) DO UPDATE SET body = :body, token = :token
    WHERE report.token <= :token
"""


def main(database: str, body: str) -> None:
    token = int(os.environ["NXKV_FENCING_TOKEN"])
    with sqlite3.connect(database) as db:
        db.execute("CREATE TABLE IF NOT EXISTS report (id INTEGER PRIMARY KEY, body, token)")
        if db.execute(WRITE, {"body": body, "token": token}).rowcount == 0:
            sys.exit("refused: a later holder has written")


if __name__ == "__main__":
    main(*sys.argv[1:])
