"""One module for each file format.

`read(data, limits)` returns a `Picture` after looking only at headers. `encode(pages, encoding)` yields
a file's bytes piece by piece and never touches the target, so no error passes through a C callback.
"""
