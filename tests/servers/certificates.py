"""A throwaway certificate authority, with PEM files for a server on loopback and for one client."""

import trustme
from cryptography.hazmat.primitives import serialization

from tests.servers.process import HOST


class Certificates:
    """`server` and `client` each hold a key and its certificate. The client's common name is `CLIENT`."""

    CLIENT = "certified"
    KEY_PASSWORD = "key pass 9f3"

    def __init__(self, folder, server_name=HOST):
        def saved(name, content):
            (folder / name).write_bytes(content)
            return str(folder / name)

        authority = trustme.CA()
        server = authority.issue_cert(server_name)
        client = authority.issue_cert("client.invalid", common_name=self.CLIENT)
        certificate = client.cert_chain_pems[0].bytes()
        encryption = serialization.BestAvailableEncryption(self.KEY_PASSWORD.encode())
        self.ca = saved("ca.pem", authority.cert_pem.bytes())
        self.server = saved("server.pem", _key(server) + server.cert_chain_pems[0].bytes())
        self.client = saved("client.pem", _key(client) + certificate)
        self.client_cert = saved("client.crt", certificate)
        self.client_key = saved("client.key", _key(client))
        self.client_key_encrypted = saved("encrypted.key", _key(client, encryption))


def _key(leaf, encryption=None):
    """In PKCS #8, the only form that Kafka reads."""
    key = serialization.load_pem_private_key(leaf.private_key_pem.bytes(), None)
    form = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8)
    return key.private_bytes(*form, encryption or serialization.NoEncryption())
