"""`coordkit explain`: run the real algorithms in the simulator, and draw what they did.

To add a topic, write a function that returns a Trace, and decorate it with `@topic(name)` above its options.
"""

import functools
from collections.abc import Callable
from typing import Any

import click

from coordkit.cli.output import echo_table
from coordkit.testing import diagrams, paxos_stories
from coordkit.testing.trace import Trace


@click.group()
def explain() -> None:
    """Watch an algorithm run, message by message."""


def topic(name: str) -> Callable[[Callable[..., Trace]], click.Command]:
    """Make a subcommand that draws the function's trace in the format the user asks for."""

    def register(run: Callable[..., Trace]) -> click.Command:
        @explain.command(name)
        @click.option(
            "--format",
            "output_format",
            type=click.Choice(["table", "mermaid"]),
            default="table",
            show_default=True,
            help="A terminal table, or the source of a Mermaid sequence diagram.",
        )
        @functools.wraps(run)
        def draw(output_format: str, **options: Any) -> None:
            trace = run(**options)
            if output_format == "mermaid":
                click.echo(diagrams.mermaid(trace))
            else:
                diagrams.print_table(trace)

        return draw

    return register


def _acceptors_option(default: int) -> Callable[[Callable[..., Trace]], Callable[..., Trace]]:
    return click.option(
        "--acceptors", type=click.IntRange(3, 9), default=default, show_default=True, help="How many vote."
    )


@topic("basic-paxos")
@_acceptors_option(3)
@click.option("--failover", is_flag=True, help="Crash the proposer halfway, and let another take over.")
def basic_paxos(acceptors: int, failover: bool) -> Trace:
    """Two phases choose one value."""
    return (paxos_stories.basic_failover if failover else paxos_stories.basic)(acceptors).trace


@topic("multi-paxos")
@_acceptors_option(3)
@click.option("--failover", is_flag=True, help="Crash the leader, leaving a gap in the log.")
def multi_paxos(acceptors: int, failover: bool) -> Trace:
    """A stable leader runs phase 1 once for a whole log."""
    return (paxos_stories.multi_failover if failover else paxos_stories.multi)(acceptors).trace


@topic("fast-paxos")
@_acceptors_option(5)
@click.option("--collision", is_flag=True, help="Let two clients split the votes.")
def fast_paxos(acceptors: int, collision: bool) -> Trace:
    """Clients send straight to the acceptors."""
    return (paxos_stories.fast_collision if collision else paxos_stories.fast)(acceptors).trace


@topic("livelock")
@click.option("--backoff/--no-backoff", default=False, show_default=True, help="Keep quiet when outbid.")
@click.option(
    "--milliseconds",
    type=click.IntRange(5, 1000),
    default=12,
    show_default=True,
    help="How long to watch, in virtual time.",
)
@click.option("--seed", type=int, default=0, show_default=True, help="Seeds the jitter of the back-off.")
def livelock(backoff: bool, milliseconds: int, seed: int) -> Trace:
    """Two Paxos proposers outbid each other."""
    return paxos_stories.duel(backoff=backoff, duration=milliseconds / 1000, seed=seed).trace


@explain.command("paxos-costs")
def paxos_costs() -> None:
    """Count the message delays and messages in one Paxos decision."""
    stories = {
        "Basic": paxos_stories.basic,
        "Multi, stable leader": paxos_stories.multi,
        "Fast": paxos_stories.fast,
        "Fast, collision": paxos_stories.fast_collision,
    }
    rows = [
        (name, acceptors, *paxos_stories.cost(story(acceptors).trace))
        for name, story in stories.items()
        for acceptors in (3, 5)
    ]
    echo_table(("Variant", "Acceptors", "Message delays", "Messages"), rows)
