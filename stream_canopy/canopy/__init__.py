"""The canopy rule, the table of centers, thresholds and expiry. No I/O."""
