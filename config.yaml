# Every setting, at its default. Use it with `stream-canopy run -c config.yaml`; docs/settings.md has more.
# The environment (STREAM_CANOPY_REDIS__URL) and then `--set key=value` override this file.
# A password or URL may be given as file:PATH.

name: canopy                    # one model; the default for its group id, topics and Redis keys

kafka:
  bootstrap_servers: localhost:9092
  client: librdkafka            # or kafka-python
  start: earliest               # or latest; for a new model
  delivery: exactly_once        # or at_least_once, for brokers or accounts with no transactions
  on_gap: stop                  # or continue, to go on past records that Kafka no longer holds
  group_id: "{name}"
  transactional_id: "{name}"    # a prefix
  topics:                       # null turns an output off
    input: records
    assignments: "{name}.assignments"
    clusters: "{name}.clusters"
    rejected: "{name}.rejected"
  security:
    protocol: plaintext         # or ssl, sasl_plaintext, sasl_ssl
    mechanism: plain            # or scram-sha-256, scram-sha-512
    username: null
    password: null
    ca_file: null
    cert_file: null
    key_file: null
    key_password: null
  options: {}                   # passed to the client, such as session.timeout.ms

redis:
  url: redis://localhost:6379/0 # rediss:// for TLS; any node of a Redis Cluster
  username: null
  password: null
  sentinels: []                 # host:port; the URL's host is then the primary's name
  sentinel_password: null
  ca_file: null
  cert_file: null
  key_file: null
  wait_replicas: 0              # publish a batch only once this many replicas have it
  wait_fsync: false             # and only once it is on disk

input:
  kind: vector                  # or text, log, record; each brings its own defaults
  format: json                  # or msgpack, avro, text
  id: id                        # else the Kafka key, else the record's position
  fields: auto                  # dotted paths. auto: `vector` or `text` if there is one, else all but the id
  ignore: []
  dimensions: auto
  scale: none                   # or standard, range, for columns in different units
  tokens: auto                  # or words, ngrams
  masks: []                     # logs: more patterns to hide
  distinguish: []               # logs: words that keep lines apart
  mode: null                    # append or upsert; null is upsert for records and append for the rest
  time: null                    # the field with the event time; else the Kafka timestamp
  where: {}                     # such as {level: error}
  group_by: null                # each value of this field has its own canopies and clusters
  version: ""                   # of your embedding model, say; a worker that disagrees refuses to start
  envelope: null                # or debezium
  schema_registry: null         # such as {url: "http://localhost:8081"}

canopy:
  metric: null                  # euclidean, cosine, manhattan, haversine or jaccard; null is the kind's own
  t1: auto                      # loose: a record joins every canopy nearer than this
  t2: auto                      # tight: it founds one if none is nearer than this
  warmup: 10000                 # records from which `auto` is settled
  index: exact                  # or approximate
  max: 1000000
  max_per_group: 100000
  when_full: stop               # or evict, reject
  expire_after: null            # such as 7d, by event time

refine:
  method: null                  # kmeans, em or agglomerative; null is the kind's own
  clusters: auto                # or canopies, or a number
  every: 30s
  sample: 64                    # records kept for each canopy in append mode
  outside: false                # EM: other canopies' centers stand in for their records
  linkage: null                 # single or average; null is the kind's own
  threshold: auto               # where agglomerative merging stops
  half_life: null               # such as 1d: old records weigh less, by event time
  fields: {}                    # records: such as {title: {compare: edit, weight: 3}}

output:
  format: json                  # or msgpack

monitor:                        # of `run`
  host: 127.0.0.1
  port: null                    # serves /metrics, /live and /ready
  log_format: text              # or json
  spike_window: 60s
  spike_factor: 4               # a cluster is spiking when its rate is this many times its usual one

web:                            # of `serve`
  host: 127.0.0.1               # any other address needs a token
  port: 8080
  token: null
