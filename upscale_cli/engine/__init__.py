"""Arrays in, larger arrays out: tiles, devices and precisions."""

import os

# Torch then asks Linux for huge pages. Without them, faulting in each layer's fresh result takes as long as
# computing it.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
# Torch's threads then wait asleep. Spinning, they make it several times slower beside any other busy program.
os.environ.setdefault("GOMP_SPINCOUNT", "5000")
