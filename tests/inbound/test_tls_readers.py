"""Under TLS, what waits to be sent lies in a buffer that the listener cannot see."""

import datetime
import http.client
import json
import ssl
import subprocess
import sys
from urllib.parse import urlsplit

import psutil
import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ed25519
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.e2e.faults import CONTRACTS, MB, UNRULY, call, reply_on, text_of
from tests.e2e.harness import Tollhouse, wait_for

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells of its sockets' queues"),
]


def tollhouse_with_tls(folder, **limits):
    key, now = ed25519.Ed25519PrivateKey.generate(), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=localhost"), datetime.timedelta(1)
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day).sign(
        key, None
    )
    secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    (folder / "tls.pem").write_bytes(certificate.public_bytes(Encoding.PEM) + secret)
    config = {"upstreams": {"a": {"command": UNRULY}}, "tls": {"listen": {"certificate": "tls.pem"}}}
    return Tollhouse(folder, config | {"limits": limits}, CONTRACTS)


def ask_for(tollhouse, size):
    context = ssl.create_default_context(cafile=tollhouse.folder / "tls.pem")
    connection = http.client.HTTPSConnection(
        "localhost", urlsplit(tollhouse.url).port, context=context, timeout=60
    )
    connection.request(
        "POST", "/mcp", json.dumps(call("big", size=size)), {"content-type": "application/json"}
    )
    return connection


def unread_answer(tollhouse):
    before = len(tollhouse.records("outcome"))
    connection = ask_for(tollhouse, 20 * MB)
    wait_for(lambda: len(tollhouse.records("outcome")) > before)
    return connection


def test_a_stalled_reader_is_dropped(tmp_path):
    with tollhouse_with_tls(tmp_path, stall_seconds=1) as tollhouse:
        stalled, process = unread_answer(tollhouse), psutil.Process(tollhouse.process.pid)
        port = stalled.sock.getsockname()
        wait_for(lambda: port not in [each.raddr for each in process.net_connections()], "the drop")


def test_answers_arrive_from_the_handshake_to_a_stop(tmp_path):
    with tollhouse_with_tls(tmp_path) as tollhouse:
        # A request may come with the handshake's last bytes, while its session tickets are still unsent.
        assert {text_of(reply_on(ask_for(tollhouse, 1))) for _ in range(30)} == {"x"}
        connection = unread_answer(tollhouse)
        tollhouse.process.terminate()
        wait_for(lambda: tollhouse.events("stopping"))
        with pytest.raises(subprocess.TimeoutExpired):
            tollhouse.process.wait(2)
        assert len(text_of(reply_on(connection))) == 20 * MB
        assert tollhouse.process.wait(40) == 0
