"""A lock cannot stop a paused process from waking up and writing. With a token, the database can.

python fenced_sqlite.py
"""

import sqlite3

import coordkit


class StaleTokenError(Exception):
    pass


class Ledger:
    def __init__(self, path):
        self.db = sqlite3.connect(path)
        self.db.executescript(
            "CREATE TABLE IF NOT EXISTS entries (text TEXT);"
            "CREATE TABLE IF NOT EXISTS fence (id INTEGER PRIMARY KEY, token INTEGER);"
            "INSERT OR IGNORE INTO fence VALUES (1, 0);"
        )

    def append(self, text, token):
        with self.db:  # one transaction, so nobody can come between the check and the write
            if not self.db.execute("UPDATE fence SET token = :t WHERE token <= :t", {"t": token}).rowcount:
                raise StaleTokenError(f"a later holder than {token:#x} has written")
            self.db.execute("INSERT INTO entries VALUES (?)", (text,))

    def entries(self):
        return [text for (text,) in self.db.execute("SELECT text FROM entries ORDER BY rowid")]


def main():
    ledger = Ledger(":memory:")
    with coordkit.sync.open_ensemble() as ensemble, ensemble.client() as alice, ensemble.client() as bob:
        stale = alice.lock("/ledger").acquire()
        ledger.append("alice", stale.token)
        ensemble.expire(alice)  # as after a long pause

        with bob.lock("/ledger") as held:
            ledger.append("bob", held.token)
        try:
            ledger.append("alice, too late", stale.token)
        except StaleTokenError as error:
            print("refused:", error)
    print(ledger.entries())


if __name__ == "__main__":
    main()
