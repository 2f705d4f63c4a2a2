"""Real Kafka and Redis servers on loopback, for the tests and the benchmarks."""
