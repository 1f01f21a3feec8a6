"""TLS and tokens from Secrets."""

import secrets

import sidewarp
from support import reference
from support.calls import fails_with, random_qkv
from support.certificates import Certificates
from support.kubernetes.namespace import PATIENCE
from support.kubernetes.release import scrape
from support.server import wait_until


def test_replicas_want_a_certificate_and_a_token_and_follow_their_secrets(
    namespace, release, dns, tmp_path
):
    def issue_secrets(folder):
        made = Certificates(folder, [f"DNS:sidewarp.{namespace.name}.svc"])
        files = {"tls.crt": made.server.cert, "tls.key": made.server.key, "ca.crt": made.ca}
        texts = {key: path.read_text() for key, path in files.items()}
        namespace.apply("Secret", "tls", type="kubernetes.io/tls", stringData=texts)
        token = secrets.token_hex()
        namespace.apply("Secret", "tokens", stringData={"tokens": f"compute {token}\n", "s": token})
        return sidewarp.Tls(ca=made.ca, cert=made.client.cert, key=made.client.key), token

    def ping(**options):
        with sidewarp.connect(dns.target(namespace.target()), **options) as sw:
            sw.ping(timeout=PATIENCE)

    tls, token = issue_secrets(tmp_path / "first")
    [pod] = release.install(
        count=1,
        tls={"secret": "tls", "mutual": True},
        tokens={"secret": "tokens"},
        monitoring={"tokenKey": "s"},
    )
    assert "WARNING" not in release.notes

    # A KV cache goes to the pod's own address, which the certificate does not name.
    q, k, v = random_qkv(0, queries=9, keys=9)
    with (
        sidewarp.connect(dns.target(namespace.target()), tls=tls, token=token) as sw,
        sw.kv_cache(layers=1, kv_heads=2, head_dim=64, dtype="bfloat16") as kv,
    ):
        reference.assert_attention(kv.attend(0, q[0], k[0], v[0])[None], None, q, k, v, causal=True)
    with fails_with("UNAUTHENTICATED"):
        ping(tls=tls)
    with fails_with("UNAVAILABLE"):
        ping(tls=sidewarp.Tls(ca=tls.ca), token=token)
    assert scrape(pod) == 401
    assert scrape(pod, token=token).total("sidewarp_requests_total", op="kv_attend") == 1

    new_tls, new_token = issue_secrets(tmp_path / "second")

    def takes_the_new_ones():
        try:
            ping(tls=new_tls, token=new_token)
        except sidewarp.Error:
            return False
        return True

    wait_until(takes_the_new_ones, PATIENCE)
    with fails_with("UNAUTHENTICATED"):
        ping(tls=new_tls, token=token)
    assert release.wait_for(1) == [pod]
