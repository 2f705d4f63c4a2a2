"""A Kafka broker with a listener for each way to sign in, which allows only what its ACLs grant."""

from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from tests.servers.kafka import KafkaServer
from tests.servers.process import wait_until

_LOGIN = "org.apache.kafka.common.security"
_LISTENERS = {"TLS": "SSL", "MUTUAL": "SSL", "SASL": "SASL_PLAINTEXT", "BOTH": "SASL_SSL"}


class SecuredKafka(KafkaServer):
    """`addresses` has TLS, MUTUAL, SASL and BOTH (SASL over TLS). An anonymous client may do anything."""

    USER = "canopy"
    PASSWORD = "pa55 word=,:é"

    def __init__(self, certificates):
        properties = {
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": certificates.server,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": certificates.ca,
            "ssl.principal.mapping.rules": "RULE:.*CN=([^,]*).*/$1/",
            "listener.name.mutual.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        }
        # A properties file is Latin-1 with escapes.
        password = self.PASSWORD.replace("é", "\\u00e9")
        modules = {
            "plain": f'plain.PlainLoginModule required user_{self.USER}="{password}"',
            "scram-sha-256": "scram.ScramLoginModule required",
            "scram-sha-512": "scram.ScramLoginModule required",
        }
        for listener in ("sasl", "both"):
            for mechanism, module in modules.items():
                properties[f"listener.name.{listener}.{mechanism}.sasl.jaas.config"] = f"{_LOGIN}.{module};"
        super().__init__(properties, _LISTENERS)

    def start(self):
        super().start()
        for mechanism in (ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512):
            how = ScramCredentialInfo(mechanism, 4096)
            credential = UserScramCredentialUpsertion(self.USER, how, self.PASSWORD.encode())
            self.admin.alter_user_scram_credentials([credential])[self.USER].result()

    def allow(self, user, grants):
        """Each grant is (operation, kind of resource, name). A name that ends in * is a prefix."""
        for operation, kind, name in grants:
            pattern = "PREFIXED" if name.endswith("*") else "LITERAL"
            fields = (kind, name.rstrip("*"), pattern, f"User:{user}", "*", operation, "ALLOW")
            (created,) = self.admin.create_acls([AclBinding(*fields)]).values()
            created.result()
            asked = AclBindingFilter(*fields)
            wait_until(lambda asked=asked: self.admin.describe_acls(asked).result(), "the ACL")
