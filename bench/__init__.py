"""The fault drills and the benchmark. Neither is shipped in the wheel."""
