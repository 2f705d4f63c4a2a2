import hypothesis

pytest_plugins = ["tests.servers.fixtures"]

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None
)
hypothesis.settings.load_profile("seeded")
