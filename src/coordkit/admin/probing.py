"""Asking each member how it stands, with four-letter words: these need neither a session nor a quorum."""

import contextlib
import re
from collections.abc import Sequence
from typing import NamedTuple

import anyio
import attrs

from coordkit.base.address import Address
from coordkit.base.model import epoch_of
from coordkit.base.resolver import Answer
from coordkit.client.core.hosts import Host
from coordkit.client.link import Dialer, Link, TcpDialer

MAX_ANSWER_BYTES = 1 << 20
SERVING_ROLES = ("leader", "follower", "observer", "standalone")
_FIELD = re.compile(r"^([\w ]+)(?:: |\t|=)(.*)$", re.MULTILINE)
_VOTER_LINE = re.compile(r"^server\.[0-9]+=.*:participant\b", re.MULTILINE)
_LEADING_ROLES = ("leader", "standalone")


@attrs.define(kw_only=True)
class Reading:
    """What one host said. A field is None if it did not say."""

    host: str
    role: str  # one of SERVING_ROLES, read-only, looking or unreachable
    id: int | None = None
    epoch: int | None = None
    zxid: int | None = None
    lag: int | None = None  # writes behind the leader
    sessions: int | None = None  # in the whole ensemble
    connections: int | None = None
    znodes: int | None = None
    ensemble: str | None = None  # the same for all members of one ensemble
    incarnation: str | None = None  # drawn at each start, so it tells two processes with one id apart
    problem: str | None = None  # None only if it serves, and knows of nothing wrong


async def probe(addresses: Sequence[Address], dialer: TcpDialer, timeout: float) -> list[Reading]:
    """Ask all at once. Under load, the lag includes whatever was written between two answers."""
    by_address: dict[Address, list[Reading]] = {}

    async def read(address: Address) -> None:
        by_address[address] = await _read_name(address, dialer, timeout)

    async with anyio.create_task_group() as tasks:
        for address in addresses:
            tasks.start_soon(read, address)
    readings = [reading for address in addresses for reading in by_address[address]]
    newest = max((r.zxid or 0 for r in readings if r.role in _LEADING_ROLES), default=None)
    for reading in readings:
        if newest is not None and reading.zxid is not None and reading.epoch == epoch_of(newest):
            reading.lag = max(0, newest - reading.zxid)
    _note_split(readings)
    return readings


def _note_split(readings: list[Reading]) -> None:
    """Only coordkit's members name their ensemble. Two hosts with one id may be two names of one member."""
    serving = [reading for reading in readings if reading.role in SERVING_ROLES]
    ensembles = {reading.ensemble for reading in serving if reading.ensemble}
    leaders = {r.host if r.id is None else r.id for r in serving if r.role in _LEADING_ROLES}
    for reading in serving:
        if len(ensembles) > 1 and reading.ensemble:
            split = f"the hosts are of {len(ensembles)} ensembles, and this is of {reading.ensemble}"
        elif len(leaders) > 1 and reading.role in _LEADING_ROLES:
            split = f"{len(leaders)} hosts lead"
        elif len({r.incarnation for r in serving if r.id == reading.id and r.incarnation}) > 1:
            split = f"duplicate id: another process runs as member {reading.id} too"
        else:
            continue
        reading.problem = "; ".join(filter(None, [split, reading.problem]))


async def _read_name(address: Address, dialer: TcpDialer, timeout: float) -> list[Reading]:
    """Every address of a name is a host. IPv4 and IPv6 lead to the same ones, so one family is enough."""
    ips, error = Answer()
    with anyio.move_on_after(timeout):
        ips, error = await dialer.look_up(address.host)
    if not ips:
        problem = str(error or f"the DNS lookup of {address.host} has not finished in {timeout:g} s")
        return [Reading(host=str(address), role="unreachable", problem=problem)]
    families: dict[bool, list[Reading]] = {":" in ip: [] for ip in ips}

    async def read(ip: str) -> None:
        families[":" in ip].append(await _read(Host(address, ip), dialer, timeout))

    async with anyio.create_task_group() as tasks:
        for ip in ips:
            tasks.start_soon(read, ip)
    readings = max(families.values(), key=lambda family: sum(r.role != "unreachable" for r in family))
    if len(readings) == 1:
        readings[0].host = str(address)
    return sorted(readings, key=lambda reading: reading.host)


async def _read(host: Host, dialer: TcpDialer, timeout: float) -> Reading:
    try:
        answer = await _ask(host, "srvr", dialer, timeout)
    except OSError as error:
        no_answer = f"no answer in {timeout:g} s; is it down or stalled, or does the port need TLS?"
        reason = no_answer if type(error) is TimeoutError else error.strerror or str(error)
        return Reading(host=str(host), role="unreachable", problem=reason)
    fields = dict(_FIELD.findall(answer))
    if "not currently serving" in answer:
        problem = fields.get("Problem") or "it has no quorum, or is catching up; its log says why"
        return Reading(host=str(host), role="looking", problem=problem)
    if "Mode" not in fields:
        problem = "its answer is not ZooKeeper's; is it a client port, and does it need TLS?"
        return Reading(host=str(host), role="unreachable", problem=problem)
    if "Member id" not in fields:  # Apache ZooKeeper says these elsewhere, if its whitelist allows
        for word in ("conf", "mntr"):
            with contextlib.suppress(OSError):
                answer += await _ask(host, word, dialer, timeout)
        fields = dict(_FIELD.findall(answer))
    zxid = _number(fields, "Zxid")
    return Reading(
        host=str(host),
        role=fields["Mode"],
        id=_number(fields, "Member id", "serverId"),
        epoch=None if zxid is None else epoch_of(zxid),
        zxid=zxid,
        sessions=_number(fields, "Sessions", "zk_global_sessions"),
        connections=_number(fields, "Connections"),
        znodes=_number(fields, "Node count"),
        ensemble=fields.get("Ensemble id"),
        incarnation=fields.get("Incarnation"),
        problem=_absent_voters(fields, answer),
    )


def _absent_voters(fields: dict[str, str], answer: str) -> str | None:
    if (absent := fields.get("Absent voters", "none")) != "none":
        return f"absent voters: {', '.join(absent.split())}"
    # Of Apache ZooKeeper's members only the leader knows, and only how many.
    synced, voters = _number(fields, "zk_synced_followers"), len(_VOTER_LINE.findall(answer))
    if synced is not None and synced + 1 < voters:
        return f"absent voters: {voters - synced - 1} of {voters}"
    return None


class TreeLimits(NamedTuple):
    tree_bytes: int
    max_tree_bytes: int
    max_path_depth: int


async def tree_limits(address: Address, dialer: Dialer, timeout: float) -> TreeLimits | None:
    """None if the host does not say, as Apache ZooKeeper does not."""
    with contextlib.suppress(OSError, KeyError, ValueError):
        with anyio.fail_after(timeout):
            fields = dict(_FIELD.findall(await _answer(await dialer(address), "srvr")))
        return TreeLimits(*(int(fields[name]) for name in ("Tree bytes", "Max tree bytes", "Max path depth")))
    return None


def _number(fields: dict[str, str], *names: str) -> int | None:
    for name in names:
        with contextlib.suppress(KeyError, ValueError):
            return int(fields[name], 0)
    return None


async def _ask(host: Host, word: str, dialer: TcpDialer, timeout: float) -> str:
    with anyio.fail_after(timeout):
        return await _answer(await dialer.dial_ip(host.address, host.ip or host.address.host), word)


async def _answer(link: Link, word: str) -> str:
    answer = bytearray()

    def deliver(data: bytes) -> None:
        answer.extend(data[: MAX_ANSWER_BYTES - len(answer)])

    link.send(word.encode())
    try:
        await link.pump(deliver)
    except OSError:  # such as a reset in place of a close
        if not answer:
            raise
    return answer.decode(errors="replace")
