"""Certificates and credential plug-ins, against a TLS server on loopback."""

import base64
import contextlib
import json
import ssl
from types import SimpleNamespace

import pytest
import trustme
import yaml
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from mimoagent.environments.kubernetes.api import Api

VERSION = "client.authentication.k8s.io/v1"


def without_key_identifier(leaf, authority):
    """As clusters that were made with Kubernetes 1.16 or earlier have it."""
    old = x509.load_pem_x509_certificate(leaf.cert_chain_pems[0].bytes())
    extensions = [each for each in old.extensions if not isinstance(each.value, x509.AuthorityKeyIdentifier)]
    dates = old.not_valid_before_utc, old.not_valid_after_utc
    builder = x509.CertificateBuilder(old.issuer, old.subject, old.public_key(), 1, *dates, extensions)
    key = serialization.load_pem_private_key(authority.private_key_pem.bytes(), None)
    new = builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
    return trustme.LeafCert(leaf.private_key_pem.bytes(), new, [])


@pytest.fixture
async def cluster(tmp_path, monkeypatch):
    monkeypatch.setattr("mimoagent.environments.kubernetes.api._RELOAD_INTERVAL", 0)
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.configure_trust(tls)
    tls.verify_mode = ssl.CERT_OPTIONAL

    async def who(request):
        subject = dict(part[0] for part in (request.get_extra_info("peercert") or {}).get("subject", ()))
        user = subject.get("commonName") or request.headers["Authorization"].split()[1]
        return web.json_response({"user": user}, status=401 if user == "expired" else 200)

    def grant(**status):
        answer = {"apiVersion": VERSION, "kind": "ExecCredential", "status": status}
        (tmp_path / "answer").write_text(json.dumps(answer))

    def certify(user, issuer=authority):
        leaf = issuer.issue_cert("user", common_name=user)
        certificate, key = (pem.bytes().decode() for pem in (leaf.cert_chain_pems[0], leaf.private_key_pem))
        grant(clientCertificateData=certificate, clientKeyData=key)

    def configure(current="ours", trusted=authority, **keys):
        data = base64.b64encode(trusted.cert_pem.bytes()).decode()
        server = {"server": f"https://127.0.0.1:{runner.addresses[0][1]}", "certificate-authority-data": data}
        plug_in = {"apiVersion": VERSION, "command": "cat", "args": [str(tmp_path / "answer")]}
        users = {"ours": {"exec": plug_in}, "other": {"token": "other"}}
        settings = {
            "current-context": current,
            "clusters": [{"name": "a", "cluster": {**server, **keys}}],
            "contexts": [{"name": name, "context": {"cluster": "a", "user": name}} for name in users],
            "users": [{"name": name, "user": user} for name, user in users.items()],
        }
        (tmp_path / "config").write_text(yaml.safe_dump(settings))

    async def connect(**keys):
        configure(**keys)
        api = await Api.connect(kubeconfig)
        stack.push_async_callback(api.close)
        return api

    kubeconfig, runner = str(tmp_path / "config"), web.ServerRunner(web.Server(who))
    async with contextlib.AsyncExitStack() as stack:
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        yield SimpleNamespace(
            authority=authority, tls=tls, grant=grant, certify=certify, configure=configure, connect=connect
        )


async def user_of(api):
    return (await api.call("GET", "/"))["user"]


async def test_an_old_clusters_certificate_is_taken_but_still_checked(cluster, monkeypatch):
    def as_in_python_3_13(*arguments, create=ssl.create_default_context, **options):
        tls = create(*arguments, **options)
        tls.verify_flags |= ssl.VERIFY_X509_STRICT
        return tls

    monkeypatch.setattr(ssl, "create_default_context", as_in_python_3_13)
    leaf = cluster.authority.issue_cert("127.0.0.1")
    without_key_identifier(leaf, cluster.authority).configure_cert(cluster.tls)
    cluster.grant(token="me")
    assert await user_of(await cluster.connect()) == "me"
    for keys in ({"trusted": trustme.CA()}, {"tls-server-name": "another"}):
        with pytest.raises(ConnectionError, match="certificate verify failed"):
            await user_of(await cluster.connect(**keys))
    assert await user_of(await cluster.connect(trusted=trustme.CA(), **{"insecure-skip-tls-verify": True}))


async def test_a_plug_ins_certificate_is_renewed(cluster):
    cluster.certify("expired")
    api = await cluster.connect()
    cluster.certify("fresh")
    assert await user_of(api) == "fresh"


async def test_a_certificate_that_fails_the_handshake_is_renewed(cluster):
    cluster.certify("stranger", trustme.CA())
    api = await cluster.connect()
    cluster.certify("fresh")
    with pytest.raises(OSError):
        await user_of(api)
    assert await user_of(api) == "fresh"


async def test_a_plug_in_that_fails_once_is_an_outage(cluster, tmp_path):
    cluster.grant(token="expired")
    api = await cluster.connect()
    (tmp_path / "answer").unlink()
    with pytest.raises(OSError, match="process returned 1"):
        await user_of(api)
    cluster.grant(token="fresh")
    assert await user_of(api) == "fresh"


async def test_a_run_keeps_its_context_when_the_user_switches_to_another(cluster):
    cluster.grant(token="expired")
    api = await cluster.connect()
    cluster.grant(token="fresh")
    cluster.configure(current="other")
    assert await user_of(api) == "fresh"
