"""The catalog, from behind a SOCKS proxy or a company's own root certificate."""

import json
import os
import select
import socket
import ssl
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer
from socketserver import BaseRequestHandler, TCPServer

import pytest

from agentregistry.catalog import CatalogError
from agentregistry.catalog.http import fetch
from contenox_e2e.serving import write_certificate

ENTRY = {"id": "found", "name": "Found", "version": "1", "description": "", "distribution": {}}
BUNDLES = ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"]


class Catalog(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"version": "1", "agents": [ENTRY]}).encode())

    def log_message(self, *args):
        pass


class Socks(BaseRequestHandler):
    """Takes every request to its server's `target`."""

    def handle(self):
        for answer in (b"\5\0", b"\5\0\0\1" + bytes(6)):
            self.request.recv(512)
            self.request.sendall(answer)
        with socket.create_connection(self.server.target) as target:
            other = {target: self.request, self.request: target}
            while data := (ready := select.select(other, [], [])[0][0]).recv(65536):
                other[ready].sendall(data)


@pytest.fixture
def serve(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name in (*BUNDLES, "SSL_CERT_DIR"):
            monkeypatch.delenv(name)
    with ExitStack() as stack:

        def serve(server):
            threading.Thread(target=stack.enter_context(server).serve_forever, args=[0.01]).start()
            stack.callback(server.shutdown)
            return f"127.0.0.1:{server.server_address[1]}"

        yield serve


@pytest.fixture
def certificate(serve, tmp_path, monkeypatch):
    """That of the catalog's server, which no one trusts yet."""
    files, server = write_certificate(tmp_path), HTTPServer(("127.0.0.1", 0), Catalog)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(*files)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    monkeypatch.setenv("CONTENOX_CATALOG_URL", f"https://{serve(server)}/")
    return str(files[0])


@pytest.mark.parametrize("scheme", ["socks5", "socks5h"])
def test_through_a_socks_proxy(scheme, serve, contenox):
    catalog, proxy = HTTPServer(("127.0.0.1", 0), Catalog), TCPServer(("127.0.0.1", 0), Socks)
    serve(catalog)
    # The catalog's own address refuses, so only the proxy leads to it.
    proxy.target = catalog.server_address
    env = {"ALL_PROXY": f"{scheme}://{serve(proxy)}"}

    assert "found" in contenox("agent", "search", env=env).stdout


def test_a_silent_socks_proxy_is_given_up(serve, refusing_url, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(CatalogError, match=r"no answer for 0\.2 s"):
            list(fetch(refusing_url, max_bytes=1, silence=0.2))


@pytest.mark.parametrize("variable", BUNDLES)
def test_with_a_root_that_a_variable_names(variable, certificate, contenox):
    assert "CERTIFICATE_VERIFY_FAILED" in contenox("agent", "search", expect=2).stderr
    assert "found" in contenox("agent", "search", env={variable: certificate}).stdout


@pytest.mark.skipif(os.uname().sysname != "Linux", reason="stands in for OpenSSL's store")
def test_with_a_root_of_the_system(certificate, contenox, monkeypatch):
    def load_the_store(context):
        context.load_verify_locations(certificate)

    paths = ssl.get_default_verify_paths()._replace(cafile=certificate)
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: paths)
    monkeypatch.setattr(ssl.SSLContext, "set_default_verify_paths", load_the_store)

    assert "found" in contenox("agent", "search").stdout
