import os
import pwd
from pathlib import Path

import pytest

from edgekit.errors import InputError
from edgekit.hosts.ssh_config import find_endpoint


@pytest.mark.parametrize(
    ("destination", "expected"),
    [
        ("tda4vm", ("me", "127.0.0.1", 2200, "[127.0.0.1]:2200")),
        ("you@tda4vm:22", ("you", "127.0.0.1", 22, "127.0.0.1")),
        ("ssh://localhost", ("root", "localhost", 22, "localhost")),
        ("::1", ("root", "::1", 22, "::1")),
        ("[::1]:23", ("root", "::1", 23, "[::1]:23")),
    ],
)
def test_destinations_and_included_files(home, destination, expected):
    (home / ".ssh/config").write_text("Host tda4vm\n Include *.conf\n User me\n")
    (home / ".ssh/boards.conf").write_text(
        "Host tda4vm\n HostName 127.0.0.1\n Port 2200\nHost other\n Port 1\n"
    )
    found = find_endpoint(destination)
    assert (found.user, found.address, found.port, found.key_name) == expected


def test_jump_hosts_are_listed_from_the_nearest(home):
    (home / ".ssh/config").write_text("Host tda4vm\n ProxyJump a,you@b:2\nHost *\n HostName 127.0.0.1\n")
    last = find_endpoint("tda4vm").jump
    assert (last.user, last.port, last.jump.user, last.jump.port, last.jump.jump) == (
        "you",
        2,
        pwd.getpwuid(os.getuid()).pw_name,
        22,
        None,
    )


@pytest.mark.parametrize("name", ["", "-v", "two words", "a;b", "$(echo a)", "tda4vm:70000"])
def test_what_is_no_host_is_refused(name):
    with pytest.raises(InputError):
        find_endpoint(name)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Port x", "Cannot read"),
        ("Port", "Cannot read"),
        ("Include config", "Cannot read"),
        ("ProxyJump tda4vm:22", "loop"),
    ],
)
def test_a_config_that_cannot_be_followed_is_refused(home, text, cause):
    (home / ".ssh/config").write_text(f"Host tda4vm\n{text}\n")
    with pytest.raises(InputError, match=cause):
        find_endpoint("tda4vm")


def test_the_file_is_read_as_ssh_reads_it(home):
    (home / ".ssh/config").write_text(
        "Host other\n Include other.conf\n"
        "Host tda4vm\n HostName 127.0.0.1 # the lab\n ConnectTimeout 1m10s\n"
        ' UserKnownHostsFile "/keys of %h" /more\n ProxyCommand relay %h %p 100%%\n'
    )
    (home / ".ssh/other.conf").write_text("Host tda4vm\n Port 1\n")
    found = find_endpoint("tda4vm")
    assert (found.address, found.port, found.timeout) == ("127.0.0.1", 22, 70)
    assert found.known_hosts[:2] == (Path("/keys of 127.0.0.1"), Path("/more"))
    assert found.proxy_command == "relay 127.0.0.1 22 100%"


def test_in_the_tests_every_name_leads_to_loopback(home):
    found = find_endpoint("tda4vm")
    assert (found.address, found.known_hosts[0]) == ("127.0.0.1", home / ".ssh/known_hosts")
