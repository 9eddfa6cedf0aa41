"""`make bench`: Limbo against its peers and against itself at a tenth of the size, as ratios from one run."""
