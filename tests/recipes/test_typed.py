"""Typed nodes bend no value, and lose no field."""

import dataclasses
import datetime
import decimal
import enum
import json
import threading
import uuid
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, Optional, TypedDict, TypeVar
from zoneinfo import ZoneInfo

import attrs
import pydantic
import pytest
from cattrs.preconf.json import make_converter

import coordkit

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Host:
    name: str = "x"
    port: int = 1


@attrs.define
class Settings:
    workers: int = 4
    main: "Host | None" = None
    hosts: list[Host] = attrs.Factory(list)
    zones: dict[str, Host] = attrs.Factory(dict)


@attrs.define
class Box(Generic[T]):
    items: list[T]


class Limits(TypedDict):
    on: bool


class Point(NamedTuple):
    x: int
    y: float


class Level(enum.IntEnum):
    LOW = 1


@dataclasses.dataclass
class Tree:
    size: int = 0
    branches: list["Tree"] = dataclasses.field(default_factory=list)
    leaf: Optional["Leaf"] = None


@attrs.define
class Leaf:
    size: int = attrs.field(validator=attrs.validators.gt(0))
    kind: Literal["green leaf"] = "green leaf"
    shoots: dict[str, "Tree"] = attrs.Factory(dict)


class Model(pydantic.BaseModel):
    max_size: int = pydantic.Field(alias="maxSize")
    since: datetime.datetime | None = None
    secret: pydantic.SecretStr | None = None


@dataclasses.dataclass(frozen=True)
class TlsHost(Host):
    certificate: str = ""


@dataclasses.dataclass(eq=False)
class Cursor:
    topic: str
    offset: int = dataclasses.field(default=0, init=False)

    def moved(self):
        self.offset += 1
        return self


@attrs.frozen
class Pause:
    seconds: int = attrs.field(converter=lambda minutes: minutes * 60)


@attrs.frozen
class Order:
    id: uuid.UUID
    price: decimal.Decimal | None
    waits: dict[uuid.UUID, datetime.timedelta]
    model: Model | None


IN_BERLIN = datetime.datetime(2030, 3, 30, 9, tzinfo=ZoneInfo("Europe/Berlin"))
BENT = [
    (list[Host], [TlsHost("db", 1, "ca.pem")]),
    (Cursor, Cursor("orders").moved()),
    (dict, {17: "a"}),
    (dict[str, int], {1: 1, "1": 2}),
    (dict[bool, str], {True: "yes", False: "no"}),
    (dict[int | str, str], {1: "a", "1": "b"}),
    (tuple[int, int], (1, 2, 3)),
    (bytes | str, b"abc"),
    (list[str], "db1"),
    (Box[str], Box("db1")),
    (Settings, Settings(2.9)),
    (Any, {"pair": (1, 2)}),
    (float, 2**60 + 1),
    (decimal.Decimal, 0.1),
    (Pause, Pause(2)),
    (datetime.date, datetime.datetime(2030, 1, 1, 9)),
    (datetime.datetime, IN_BERLIN),
    (set[datetime.datetime], {IN_BERLIN}),
    (dict[datetime.datetime, int], {IN_BERLIN: 1}),
    (Model, Model(maxSize=1, since=IN_BERLIN)),
    (Model, Model(maxSize=1, secret="masked when dumped")),
]

# A type, JSON that fits it, and JSON that does not.
SAMPLES = [
    (bool, "false", ['"false"', "0", "null"]),
    (int, "2", ["2.9", '"2"', "true"]),
    (float, "2", ['"2.5"', "true"]),
    (str, '"a"', ["null", "1", "[]"]),
    (list[str], '["a"]', ['"db1"', '{"a": 1}', "[1]"]),
    (list, '[1, "a"]', ['"db1"']),
    (set[int], "[1]", ['"1"', "[1.5]"]),
    (tuple[int, str], '[1, "a"]', ["[1, 2]", '"1a"']),
    (dict[int, bool], '{"1": true}', ['{"1": "no"}', "[]"]),
    (dict[bool, str], "{}", ['{"false": "no"}']),
    (dict[float, int], '{"1": 1}', ['{"a": 1}']),
    (dict[datetime.date, int], '{"2020-01-01": 1}', ['{"1": 1}']),
    (list[Tree], '[{"branches": [{"size": 1}]}]', ['[{"branches": [{"size": 2.9}]}]']),
    (Tree, '{"leaf": {"size": 1, "shoots": {"a": {}}}}', ['{"leaf": {"size": 1, "shoots": {"a": 1}}}']),
    (dict[str, Any], '{"a": [null]}', ['"a"']),
    (int | None, "null", ["2.5"]),
    (int | str, '"2"', ["2.5", "null"]),
    (Literal[1, "a"], "1", ["true", "2"]),
    (Level, "1", ["true", "1.5"]),
    (Annotated[int, "note"], "1", ["1.5"]),
    (NewType("Port", int), "1", ['"1"']),
    (Box[int], '{"items": [1]}', ['{"items": [1.5]}']),
    (Limits, '{"on": true}', ['{"on": "false"}']),
    (Point, "[1, 2]", ["[1.5, 2]"]),
    (datetime.datetime, '"2020-01-01T00:00:00Z"', ["1"]),
    (Settings, '{"main": {"port": 2, "new": 1}}', ["[]", '"oops"']),
    (tuple[int, int], "[1, 2]", ["[1, 2, 3]", "[1]"]),
    (decimal.Decimal, '"0.10"', ["true", "null", '"ten"']),
    (uuid.UUID, f'"{uuid.UUID(int=7)}"', ["7", '"7"']),
    (datetime.timedelta, "1.5", ["true", '"1.5"', "null"]),
    (list[Model], '[{"maxSize": 1}]', ['[{"maxSize": "many"}]', "[1]"]),
    (Settings, '{"zones": {"a": {}}}', ['{"hosts": [{"port": 2.9}]}', '{"zones": {"a": {"name": null}}}']),
]  # fmt: skip


async def test_a_value_must_fit_at_every_depth(coord_sim):
    async with coord_sim.client() as zk:
        await zk.create("/node")
        for cls, good, bad in SAMPLES:
            node = zk.typed("/node", cls)
            await zk.set("/node", good.encode())
            value = await node.get()
            assert await node.update(lambda old: old) == value == await node.get()
            for text in bad:
                await zk.set("/node", text.encode())
                with pytest.raises(coordkit.InvalidDataError):
                    pytest.fail(f"{text} was read as {await node.get()!r}")


async def test_a_value_that_would_read_back_as_another_is_refused(coord_sim):
    async with coord_sim.client() as zk:
        for cls, value in BENT:
            with pytest.raises(coordkit.InvalidDataError):
                await zk.typed("/node", cls).set(value)
                pytest.fail(f"{value!r} was stored")
        with pytest.raises(coordkit.InvalidDataError, match=r"17.* would read back as .*'17'"):
            await zk.typed("/node", dict, default={}).update(lambda old: old | {17: 1})
        assert await zk.exists("/node") is None


async def test_common_types_need_no_converter(coord_sim):
    model = Model(maxSize=3, since=IN_BERLIN.astimezone(ZoneInfo("UTC")))
    waits = {uuid.UUID(int=2): datetime.timedelta(days=400, microseconds=1)}
    order = Order(uuid.UUID(int=1), decimal.Decimal("0.10"), waits, model)
    async with coord_sim.client() as zk:
        await (node := zk.typed("/order", Order)).set(order)
        assert await node.get() == order
        await (cursor := zk.typed("/cursor", Cursor)).set(Cursor("has no =="))
        assert (await cursor.get()).topic == "has no =="


async def test_a_field_that_looks_misspelt_is_logged_once_and_kept(coord_sim, caplog):
    async with coord_sim.client() as zk:
        await zk.create("/node", b'{"wrokers": 9, "colour": "red"}')
        node = zk.typed("/node", Settings)
        assert await node.get() == Settings()
        await node.update(lambda old: Settings(5))
        assert json.loads((await zk.get("/node"))[0])["wrokers"] == 9
    said = [message for message in caplog.messages if "misspelt" in message]
    assert said == ["'/node': ignored the field 'wrokers'; is it 'workers' misspelt?"]


async def test_a_users_hook_decides_for_its_type_alone(coord_sim):
    converter = make_converter()
    converter.register_structure_hook(int, lambda value, _: int(str(value).removesuffix("s")))
    async with coord_sim.client() as zk:
        node = zk.typed("/node", Host, converter=converter)
        await zk.create("/node", b'{"port": "30s"}')
        assert await node.get() == Host(port=30)
        await zk.set("/node", b'{"name": null}')
        with pytest.raises(coordkit.InvalidDataError, match=r"expected str, not None @ \$\.name"):
            await node.get()


async def test_an_update_can_repair_what_could_not_be_stored(coord_sim):
    async with coord_sim.client() as zk:
        await zk.create("/node", b"NaN")
        assert await zk.typed("/node", float).update(lambda old: 1.5) == 1.5


async def test_a_default_is_never_changed(coord_sim):
    def add(names):
        names.append("job")
        return names

    async with coord_sim.client() as zk:
        node = zk.typed("/new/list", list[str], default=(default := []))
        add(await node.get())
        async with node.watch() as updates:
            add(await anext(updates))
        assert await node.update(add) == ["job"]
        assert default == []


def host(name, port=1, **more):
    return {"name": name, "port": port, **more}


async def test_an_update_keeps_unknown_fields_with_their_owners(coord_sim):
    stored = {
        "workers": 4,
        "main": host("m", tls=True),
        "hosts": [host("a", rack=1), host("b", rack=2), host("c")],
        "zones": {"east": host("e", rack=4), "west": host("w", rack=5)},
        "new": {"deep": [1]},
    }

    def change(old):
        return Settings(
            8, Host("m", 2), [Host("c", 9), old.hosts[1], Host("d", 7), Host("a")], {"east": Host("e", 2)}
        )

    async with coord_sim.client() as zk:
        await zk.create("/node", json.dumps(stored).encode())
        await zk.typed("/node", Settings).update(change)
        assert json.loads((await zk.get("/node"))[0]) == {
            "workers": 8,
            "main": host("m", 2, tls=True),
            "hosts": [host("c", 9), host("b", rack=2), host("d", 7), host("a", rack=1)],
            "zones": {"east": host("e", 2, rack=4)},
            "new": {"deep": [1]},
        }


async def test_an_update_refuses_when_it_cannot_tell_whose_the_unknown_fields_are(coord_sim):
    a, b = host("a", rack=1), host("b", rack=2)
    unclear = [
        (list[Host], [a, b], [Host("a"), Host("z")]),
        (list[Host], [a, b], [Host("a"), Host("b", 2)]),
        (list[Host], [a, b], [Host("a"), Host("b"), Host("b")]),
        (list[Host], [a, host("a", rack=2)], [Host("a")]),
        (list[list[Host]], [[a], [b]], [[Host("a")], [Host("z")]]),
        (frozenset[Host], [a, b], frozenset({Host("a"), Host("z")})),
        (Pause | Leaf, {"size": 1, "rack": 1}, Pause(0)),
    ]
    async with coord_sim.client() as zk:
        await zk.create("/node")
        for cls, stored, new in unclear:
            await zk.set("/node", data := json.dumps(stored).encode())
            with pytest.raises(coordkit.InvalidDataError, match="fields that this class does not know"):
                await zk.typed("/node", cls).update(lambda old, new=new: new)
            assert (await zk.get("/node"))[0] == data


@pytest.mark.parametrize("collection", [list, frozenset])
async def test_items_can_be_removed_and_added_beside_those_with_unknown_fields(coord_sim, collection):
    stored = [host(f"h{number}", rack=number) for number in range(9, 0, -1)]
    async with coord_sim.client() as zk:
        await zk.create("/node", json.dumps(stored).encode())
        node = zk.typed("/node", collection[Host])
        await node.update(lambda old: collection(one for one in old if one.name != "h9"))
        await node.update(lambda old: collection([*old, Host("new")]))
        found = json.loads((await zk.get("/node"))[0])
        assert sorted(found, key=str) == sorted([*stored[1:], host("new")], key=str)


@pytest.mark.parametrize("server_kind", ["coordkit"])
def test_no_user_code_runs_under_the_sessions_lock(zk):
    calls = []

    def note(what):
        def try_lock():
            if is_free := zk._session.lock.acquire(timeout=5):
                zk._session.lock.release()
            calls.append((what, is_free))

        thread = threading.Thread(target=try_lock)
        thread.start()
        thread.join()
        return 0

    @attrs.define
    class Noisy:
        size: int = attrs.field(factory=lambda: note("factory"), validator=lambda *_: note("validator"))

        def __deepcopy__(self, memo):
            return Noisy(note("copy"))

    node = zk.typed("/node", Noisy, default=Noisy(1))
    node.update(lambda old: old)
    node.set(Noisy(2))
    zk.set("/node", b"{}")
    with node.watch() as updates:
        assert updates.next(20) == node.get()
    zk.queue("/jobs").put_all(zk.get("/node")[0] for _ in [1] if not note("iterable"))
    zk.queue("/jobs").put_all(bytes(note("iterable")) for _ in range(2))
    assert set(calls) == {(what, True) for what in ("factory", "validator", "copy", "iterable")}
    assert zk.queue("/jobs").size() == 3


async def test_a_hook_counts_even_if_it_is_registered_after_the_first_read(coord_sim):
    async with coord_sim.client() as zk:
        node = zk.typed("/node", Host, converter=(converter := make_converter()))
        await zk.create("/node", b'{"port": "30"}')
        with pytest.raises(coordkit.InvalidDataError, match="expected int"):
            await node.get()
        converter.register_structure_hook(int, lambda value, _: int(value))
        assert await node.get() == Host(port=30)


async def test_an_error_passes_on_the_validators_words_or_says_what_to_do(coord_sim):
    async with coord_sim.client() as zk:
        await zk.create("/node", b'{"size": 0}')
        with pytest.raises(coordkit.InvalidDataError, match="'size' must be > 0"):
            await zk.typed("/node", Leaf).get()
        with pytest.raises(coordkit.InvalidDataError, match="a complex needs hooks; pass `converter=`"):
            await zk.typed("/node", complex).set(1j)


async def test_a_class_is_no_default(coord_sim):
    async with coord_sim.client() as zk:
        with pytest.raises(TypeError, match=r"such as dict\(\)"):
            zk.typed("/n", dict, default=dict)
