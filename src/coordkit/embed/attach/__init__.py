"""One member for all the processes of a machine that name its directory.

They meet in `attach/` below the data directory, which only its owner may enter:

    running      locked by the member for as long as it lives; an attacher of 0.2.0 passes it the lock
    starting     there while an attacher starts a member, so that the others wait a little
    clients      a socket that speaks ZooKeeper's protocol
    control      a socket on which the member sends lines of JSON; its end says that the member has gone
    *.attacher   one for each attacher, locked for as long as that lives: its session, library and settings
    *.lasting    the promise to keep sessions for as long as their processes live (base/lasting_promise.py)
    settings     what the member last ran with, for attachers that name only the directory
    password     of a super user, for the commands

On Windows a socket is a file with a loopback port and a secret (base/local_sockets.py).

An attacher's life is a file lock rather than a connection, so it is known even to a member that started
after the attacher died, and a lost connection says nothing about it. It locks nothing else, so its
pauses and forks hold up nobody.

Releases meet here during a deploy, so add to these formats and change nothing in them.
"""
