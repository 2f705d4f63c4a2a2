"""The parts of the center-based methods, which `refine.prototypes` puts together."""
