"""The worker loop, the refiner, monitoring and the embedded servers."""
