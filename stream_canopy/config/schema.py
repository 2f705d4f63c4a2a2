"""Every setting with its default. docs/settings.md explains each one.

`None` in `input.mode`, `canopy.metric`, `refine.method` and `refine.linkage` leaves the choice to the kind;
`spaces.with_defaults` fills it in.
"""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from stream_canopy.config.values import Duration, Secret

Auto = Literal["auto"]
Count = Annotated[int, Meta(ge=1)]
Positive = Annotated[float, Meta(gt=0, le=1e150)]
# What Kafka allows in a topic's name. It also keeps braces and wildcards out of Redis keys.
Name = Annotated[str, Meta(pattern=r"^[A-Za-z0-9._-]{1,200}\Z")]


class Section(Struct, forbid_unknown_fields=True, kw_only=True):
    pass


class Topics(Section):
    input: str = "records"
    assignments: str | None = "{name}.assignments"
    clusters: str | None = "{name}.clusters"
    rejected: str | None = "{name}.rejected"


class KafkaSecurity(Section):
    protocol: Literal["plaintext", "ssl", "sasl_plaintext", "sasl_ssl"] = "plaintext"
    mechanism: Literal["plain", "scram-sha-256", "scram-sha-512"] = "plain"
    username: str | None = None
    password: Secret | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    key_password: Secret | None = None


class KafkaSettings(Section):
    bootstrap_servers: str = "localhost:9092"
    client: Literal["librdkafka", "kafka-python"] = "librdkafka"
    start: Literal["earliest", "latest"] = "earliest"
    delivery: Literal["exactly_once", "at_least_once"] = "exactly_once"
    on_gap: Literal["stop", "continue"] = "stop"
    group_id: str = "{name}"
    transactional_id: str = "{name}"
    topics: Topics = field(default_factory=Topics)
    security: KafkaSecurity = field(default_factory=KafkaSecurity)
    options: dict[str, Any] = {}


class RedisSettings(Section):
    url: Secret = Secret("redis://localhost:6379/0")
    username: str | None = None
    password: Secret | None = None
    sentinels: list[str] = []
    sentinel_password: Secret | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    wait_replicas: Annotated[int, Meta(ge=0)] = 0
    wait_fsync: bool = False


class SchemaRegistry(Section):
    url: Secret
    username: str | None = None
    password: Secret | None = None
    ca_file: str | None = None


class InputSettings(Section):
    kind: Literal["vector", "text", "log", "record"] = "vector"
    format: Literal["json", "msgpack", "avro", "text"] = "json"
    id: str = "id"
    fields: Auto | list[str] = "auto"
    ignore: list[str] = []
    dimensions: Auto | Count = "auto"
    scale: Literal["none", "standard", "range"] = "none"
    tokens: Literal["auto", "words", "ngrams"] = "auto"
    masks: list[str] = []
    distinguish: list[str] = []
    mode: Literal["append", "upsert"] | None = None
    time: str | None = None
    where: dict[str, Any] = {}
    group_by: str | None = None
    version: str = ""
    envelope: Literal["debezium"] | None = None
    schema_registry: SchemaRegistry | None = None


class CanopySettings(Section):
    metric: Literal["euclidean", "cosine", "manhattan", "haversine", "jaccard"] | None = None
    t1: Auto | Positive = "auto"
    t2: Auto | Positive = "auto"
    warmup: Count = 10_000
    index: Literal["exact", "approximate"] = "exact"
    max: Count = 1_000_000
    max_per_group: Count = 100_000
    when_full: Literal["stop", "evict", "reject"] = "stop"
    expire_after: Duration | None = None

    def __post_init__(self) -> None:
        if self.t1 != "auto" and self.t2 != "auto" and self.t1 < self.t2:
            raise ValueError(
                f"t1 ({self.t1:g}) is less than t2 ({self.t2:g}). t1 is the loose threshold, for joining a "
                "canopy; t2 is the tight one, for founding. Swap them"
            )


class FieldRule(Section):
    compare: Literal["auto", "edit", "tokens", "exact", "number", "date", "geo"] = "auto"
    weight: Positive = 1.0
    scale: Positive | None = None


class RefineSettings(Section):
    method: Literal["kmeans", "em", "agglomerative"] | None = None
    clusters: Literal["auto", "canopies"] | Count = "auto"
    every: Duration = Duration(30)
    sample: Annotated[int, Meta(ge=1, le=4096)] = 64
    outside: bool = False
    linkage: Literal["single", "average"] | None = None
    threshold: Auto | Positive = "auto"
    half_life: Duration | None = None
    fields: dict[str, FieldRule] = {}


class OutputSettings(Section):
    format: Literal["json", "msgpack"] = "json"


class MonitorSettings(Section):
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] | None = None
    log_format: Literal["text", "json"] = "text"
    spike_window: Duration = Duration(60)
    spike_factor: Annotated[float, Meta(gt=1)] = 4.0


class WebSettings(Section):
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 8080
    token: Secret | None = None


class Settings(Section):
    name: Name = "canopy"
    kafka: KafkaSettings = field(default_factory=KafkaSettings)
    redis: RedisSettings = field(default_factory=RedisSettings)
    input: InputSettings = field(default_factory=InputSettings)
    canopy: CanopySettings = field(default_factory=CanopySettings)
    refine: RefineSettings = field(default_factory=RefineSettings)
    output: OutputSettings = field(default_factory=OutputSettings)
    monitor: MonitorSettings = field(default_factory=MonitorSettings)
    web: WebSettings = field(default_factory=WebSettings)

    def __post_init__(self) -> None:
        topics = self.kafka.topics
        outputs = ("assignments", "clusters", "rejected")
        for section, keys in ((self.kafka, ("group_id", "transactional_id")), (topics, outputs)):
            for key in keys:
                if written := getattr(section, key):
                    setattr(section, key, written.replace("{name}", self.name))
        if topics.input in (getattr(topics, key) for key in outputs):
            raise ValueError(f"kafka.topics: {topics.input} is the input, so it cannot be an output too")
