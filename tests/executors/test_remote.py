import asyncio
import json
from datetime import datetime
from ipaddress import ip_address

import aiohttp
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.executors.support import Bench, eventually, long_sleep, running
from tollhouse.config.models import Config
from tollhouse.config.secrets import SecretSource
from tollhouse.config.tls import ServerTls
from tollhouse.errors import Unavailable, UsageError
from tollhouse.executors import server
from tollhouse.net.tls import server_context
from tollhouse.secrets.sources import read_source


@pytest.fixture
def token(tmp_path):
    (tmp_path / "token").write_text("right-token\r\n")
    return SecretSource(file=tmp_path / "token")


def serving(*arguments):
    return server.serving(Config(), read_source, *arguments)


async def test_https_needs_the_token_and_a_trusted_certificate(tmp_path, token):
    certificate, key = self_signed(tmp_path)
    (tmp_path / "wrong").write_text("wrong-token")
    async with serving(
        "127.0.0.1:0", token, server_context(ServerTls(certificate=certificate, key=key), "")
    ) as url:
        remote = {"kind": "remote", "spares": 0, "url": url, "token": token, "ca": certificate}
        async with Bench(remote) as box:
            assert (await box.shell("echo far")).stdout == "far\n"
        for change, message in [
            ({"token": {"file": tmp_path / "wrong"}}, "does not accept"),
            ({"ca": None}, "certificate"),
        ]:
            async with Bench(remote | change) as box:
                with pytest.raises(Unavailable, match=message):
                    await box.shell("true")


async def test_a_port_is_never_served_without_a_token():
    with pytest.raises(UsageError, match="needs a token"):
        async with serving("127.0.0.1:0"):
            pass


async def test_a_client_cannot_ask_for_the_executor_s_files(tmp_path, token):
    spec = {"memory_bytes": 1, "processes": 1, "disk_bytes": 1, "writable": True, "write": [str(tmp_path)]}
    async with serving("127.0.0.1:0", token) as url, aiohttp.ClientSession() as session:
        socket = await session.ws_connect(
            f"{url}/v1/sandbox", headers={"Authorization": "Bearer right-token"}
        )
        await socket.send_bytes(json.dumps(spec).encode())
        assert "cannot choose" in await socket.receive_str()


async def test_the_proxy_outlasts_a_restart_of_its_executor(tmp_path_factory):
    url, sleep = f"unix://{tmp_path_factory.mktemp('s')}/socket", long_sleep()
    async with Bench({"kind": "remote", "url": url, "spares": 1}) as box:
        async with serving(url):
            await box.shell("true")
            call = asyncio.create_task(box.shell(sleep))
            await eventually(lambda: running(sleep))
        assert "ended unexpectedly" in (await call).text
        assert not running(sleep)
        with pytest.raises(Unavailable, match="cannot be reached"):
            await box.shell("true")
        async with serving(url):
            assert (await box.shell("echo back")).stdout == "back\n"


def self_signed(folder):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=executor")
    dates = datetime(2020, 1, 1), datetime(2100, 1, 1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, *dates)
    address = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    (folder / "cert.pem").write_bytes(certificate.public_bytes(Encoding.PEM))
    (folder / "key.pem").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    return folder / "cert.pem", folder / "key.pem"
