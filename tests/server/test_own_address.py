"""Which addresses a member takes for its machine's, in a network namespace that leads nowhere."""

import subprocess
import sys

import pytest

SET_UP = """
ip link set lo up
ip link add inner type veth peer name outer
ip link set inner up
ip link set outer up
ip address add 192.0.2.12/24 dev inner
ip address add 192.0.2.14/24 dev inner
ip address add 2001:db8::12/64 dev inner nodad
ip address add 2001:db8::14/64 dev inner nodad
echo $1 | tee /proc/sys/net/ipv4/ip_nonlocal_bind > /proc/sys/net/ipv6/ip_nonlocal_bind
"""
ASK = """
import sys
from coordkit.base.address import Address
from coordkit.base.resolver import Resolver
from coordkit.server.own_names import OwnNames
listed = [Address(ip, 2888) for ip in sys.argv[1:]]
print(*(own.host for own in OwnNames(Resolver(), sys.stderr.write, lambda: True).listed_here(listed)))
"""
OWN = ["127.0.0.7", "192.0.2.12", "192.0.2.14", "::1", "2001:db8::12", "2001:db8::14"]
OTHERS = ["192.0.2.11", "198.51.100.1", "2001:db8::11", "2001:db8:1::1"]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the setting is Linux's")
@pytest.mark.parametrize("nonlocal_bind", ["0", "1"])
def test_an_address_that_can_be_bound_need_not_be_this_machines(nonlocal_bind):
    def in_a_namespace(script, *arguments):
        command = ["unshare", "--map-root-user", "--net", "sh", "-ec", script, "sh", nonlocal_bind]
        return subprocess.run([*command, *arguments], capture_output=True, text=True, timeout=30)

    if (trial := in_a_namespace(SET_UP)).returncode:
        pytest.skip(f"no network namespace can be set up here: {trial.stderr}")
    asked = in_a_namespace(SET_UP + 'shift; exec "$@"', sys.executable, "-c", ASK, *OTHERS, *OWN)
    assert asked.stdout.split() == OWN, asked.stderr
