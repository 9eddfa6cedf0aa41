"""A real control plane on loopback, with failures staged on it: the ground for `limbo demo` and the tests."""
