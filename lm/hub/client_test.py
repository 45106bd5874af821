"""FindModel against a Hub that refuses, redirects, stalls, cuts connections and lies."""

import hashlib
import socket
import ssl
import subprocess
import sys
import threading
import unittest
from dataclasses import replace
from pathlib import Path

from huggingface_hub.utils import WeakFileLock

from lm.hub.fake_hub import FakeHub, Reply
from lm.hub.hub_testing import MODEL, TOKEN, WEIGHTS, HubTestCase, contents

ETAG = hashlib.sha256(WEIGHTS).hexdigest()
AT_ONCE = {"Retry-After": "0"}


def in_turn(*faults):
    """Applies each fault to one request, and none to the rest."""
    rest = iter(faults)
    return lambda request, reply: next(rest, lambda reply: None)(reply)


def cut(size):
    return lambda reply: replace(reply, cut_at=size)


def always(code, headers=None):
    return lambda request, reply: Reply(code, headers or {})


def with_headers(headers):
    return lambda request, reply: replace(reply, headers=reply.headers | headers)


def tokens(server):
    return {request.headers.get("authorization") for request in server.log}


class AccessTest(HubTestCase):
    def test_the_token_stays_with_the_endpoint(self):
        self.find(HF_TOKEN=TOKEN)
        self.assertEqual(tokens(self.hub.front), {f"Bearer {TOKEN}"})
        self.assertEqual(tokens(self.hub.store), {None})

    def test_another_name_for_the_host_gets_no_token(self):
        def rename(request, reply):
            if reply.code == 307:
                other = self.hub.front.url.replace("127.0.0.1", "localhost")
                reply.headers["Location"] = other + reply.headers["Location"]

        self.hub.front.fault = rename
        self.find(HF_TOKEN=TOKEN)
        seen = {(r.headers["host"][:9], "authorization" in r.headers) for r in self.hub.front.log}
        self.assertEqual(seen, {("127.0.0.1", True), ("localhost", False)})

    def test_the_token_file(self):
        self.cache.parent.mkdir(parents=True)
        (self.cache.parent / "token").write_bytes(f"\ufeff{TOKEN}\r\n".encode())
        for env, header in [
            ({}, f"Bearer {TOKEN}"),
            ({"HF_TOKEN": "other"}, "Bearer other"),
            ({"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}, None),
        ]:
            self.requests()
            self.find(kind="shape", **env)
            self.assertEqual(tokens(self.hub.front), {header})

    def test_bad_settings(self):
        self.refused("HF_TOKEN must hold only", HF_TOKEN=f"{TOKEN}\r\nX-More: 1")
        self.refused("HF_ENDPOINT must be a URL", HF_ENDPOINT=f"file://{self.home}")
        self.assertEqual(self.requests(), 0)

    def test_refusals(self):
        for code, reason, token, message in [
            (401, "GatedRepo", "", "gated.*huggingface.co/org/tiny.*HF_TOKEN"),
            (403, "GatedRepo", TOKEN, "gated"),
            (401, "", "", "no such model.*private.*HF_TOKEN"),
            (404, "RepoNotFound", TOKEN, "no such model"),
            (404, "", "", "no config.json"),
            (401, "", TOKEN, "refuses the token"),
            (403, "", TOKEN, "forbidden.*HF_TOKEN"),
            (400, "", TOKEN, "HTTP 400"),
        ]:
            with self.subTest(code=code, reason=reason):
                headers = {"X-Error-Code": reason, "X-Error-Message": f"bad {TOKEN}"}
                self.hub.front.fault = always(code, headers)
                self.refused(message, HF_TOKEN=token)
                self.assertEqual(self.requests(), 1)

    def test_bad_redirects(self):
        self.hub.front.fault = always(302, {"Location": "/moved"})
        self.refused("redirects without end")
        self.hub.front.fault = always(302, {"Location": f"file://{self.home}/x"})
        self.refused("other than HTTP")

    def test_names_from_the_server_stay_in_the_cache(self):
        for header, value, message in [
            ("X-Repo-Commit", "../../../../../x".ljust(40, "0"), "names no commit"),
            ("X-Repo-Commit", "", "names no commit"),
            ("X-Linked-Etag", "../../../../../x".ljust(64, "0"), "gives no hash"),
            ("ETag", str(self.home / "x"), "gives no hash"),
        ]:
            self.hub.front.fault = with_headers({header: value})
            self.refused(message)
        self.assertEqual(list(self.home.iterdir()), [])

    def test_https(self):
        key, certificate = self.home / "key.pem", self.home / "certificate.pem"
        command = [Path(sys.executable).with_name("openssl"), "req", "-x509", "-newkey", "ed25519"]
        command += ["-nodes", "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
        subprocess.run(
            [*command, "-keyout", key, "-out", certificate], check=True, capture_output=True
        )
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate, key)
        plain, self.hub = self.hub, FakeHub(tls)
        self.addCleanup(self.hub.close)
        self.hub.publish(MODEL)
        self.refused("certificate.*SSL_CERT_FILE")
        for variable in ["SSL_CERT_FILE", "CURL_CA_BUNDLE"]:
            folder = self.find(HF_HOME=variable, **{variable: str(certificate)})
            self.assertEqual(contents(folder), MODEL)
        self.hub.front.fault = always(302, {"Location": plain.front.url})
        self.refused("from HTTPS to HTTP", SSL_CERT_FILE=str(certificate), HF_TOKEN=TOKEN)
        self.assertEqual(plain.front.log, [])


class RetryTest(HubTestCase):
    def test_a_busy_hub_is_asked_again(self):
        busy = [lambda reply, code=code: Reply(code, AT_ONCE, b"busy") for code in [429, 500, 503]]
        self.hub.front.fault = in_turn(lambda reply: Reply(502), *busy)
        self.hub.store.fault = in_turn(*busy)
        self.assertEqual(contents(self.find()), MODEL)

    def test_retries_end(self):
        for code, wait, requests in [(429, "0", 5), (503, "0", 5), (429, "3600", 1)]:
            self.hub.front.fault = always(code, {"Retry-After": wait})
            self.refused(f"HTTP {code}.*try again later")
            self.assertEqual(self.requests(), requests)

    def test_the_cache_serves_when_the_hub_does_not(self):
        folder = self.find()
        self.requests()
        self.hub.front.fault = always(503, {"Retry-After": "50"})
        self.assertEqual((self.find(), self.requests()), (folder, 1))
        self.assertIn("using the cached org/tiny", self.stderr)
        with socket.socket() as silent:
            silent.bind(("127.0.0.1", 0))
            url = f"http://127.0.0.1:{silent.getsockname()[1]}"
            self.assertEqual(self.find(HF_ENDPOINT=url), folder)
            silent.listen()
            self.assertEqual(self.find(HF_ENDPOINT=url, HF_HUB_ETAG_TIMEOUT="1000000000"), folder)
            self.assertIn("Timeout", self.stderr)


class DownloadTest(HubTestCase):
    def ranges(self):
        return [request.headers.get("range") for request in self.hub.store.log]

    def leave_partial(self, body):
        (self.stored / "blobs").mkdir(parents=True)
        (self.stored / "blobs" / f"{ETAG}.incomplete").write_bytes(body)

    def test_any_number_of_cuts_while_it_advances(self):
        self.hub.store.fault = in_turn(*[cut(1000)] * 6)
        self.assertEqual(contents(self.find()), MODEL)
        self.assertEqual(self.ranges(), [None] + [f"bytes={i}000-" for i in range(1, 7)])

    def test_the_next_run_continues_a_cut_download(self):
        self.hub.store.fault = in_turn(cut(1000), *[lambda reply: Reply(503, AT_ONCE)] * 4)
        self.refused("model.safetensors was cut after 1000 bytes.*Run the command again")
        self.requests()
        self.assertEqual(contents(self.find()), MODEL)
        self.assertEqual(self.ranges(), ["bytes=1000-"])

    def test_a_stall(self):
        over = threading.Event()
        self.addCleanup(over.set)
        self.hub.store.fault = in_turn(lambda reply: replace(reply, cut_at=1, stall=over))
        self.assertEqual(contents(self.find(HF_HUB_DOWNLOAD_TIMEOUT="1")), MODEL)
        self.assertEqual(self.ranges(), [None, "bytes=1-"])

    def test_a_server_that_mishandles_ranges(self):
        from_zero = {"Content-Range": f"bytes 0-{len(WEIGHTS) - 1}/{len(WEIGHTS)}"}
        for wrong, requests in [
            (Reply(200, {}, WEIGHTS), 2),
            (Reply(206, from_zero, WEIGHTS), 3),
            (Reply(416), 3),
        ]:
            self.requests()
            self.hub.store.fault = in_turn(cut(1000), lambda reply, wrong=wrong: wrong)
            self.assertEqual(contents(self.find(HF_HOME=str(wrong.code))), MODEL)
            self.assertEqual(len(self.ranges()), requests)

    def test_a_proxy_that_hides_sizes(self):
        def hide(request, reply):
            reply.headers |= {"Content-Length": "", "X-Linked-Size": "", "Connection": "close"}
            reply.cut_at = len(reply.body)

        self.hub.front.fault = self.hub.store.fault = hide
        self.assertEqual(contents(self.find()), MODEL)

    def test_a_damaged_partial_file_is_replaced(self):
        self.leave_partial(b"damaged")
        self.assertEqual(contents(self.find()), MODEL)
        self.assertEqual(self.ranges(), ["bytes=7-", None])

    def test_a_whole_partial_file_needs_no_download(self):
        self.leave_partial(WEIGHTS)
        self.assertEqual((contents(self.find()), self.ranges()), (MODEL, []))

    def test_wrong_contents_are_never_kept(self):
        self.hub.store.fault = lambda request, reply: replace(reply, body=reply.body[::-1])
        self.refused("model.safetensors does not match its hash")
        self.hub.store.fault = lambda request, reply: replace(reply, body=reply.body + b"!")
        self.refused("more of model.safetensors than it announced")
        self.assertEqual(list(self.stored.glob(f"blobs/{ETAG}*")), [])
        self.hub.front.fault = lambda request, reply: replace(reply, body=reply.body[::-1])
        self.refused("config.json does not match its hash", HF_HOME="other")

    def test_of_many_processes_one_downloads(self):
        # Python's own lock holds them all back, until each has said that it waits.
        lock = self.cache / ".locks/models--org--tiny" / f"{ETAG}.lock"
        lock.parent.mkdir(parents=True)
        with WeakFileLock(lock):
            processes = [self.start() for _ in range(4)]
            for process in processes:
                waiting = "waiting for another process to download model.safetensors\n"
                self.assertIn(waiting, iter(process.stderr.readline, ""))
        for process in processes:
            self.assertEqual(contents(self.finish(process)), MODEL)
        gets = [r.path for r in self.hub.front.log if r.method == "GET"]
        self.assertEqual(len(gets), len(set(gets)))
        self.assertEqual(self.ranges(), [None])


if __name__ == "__main__":
    unittest.main()
