"""Redis: the key layout, the Lua scripts and the mirror."""
