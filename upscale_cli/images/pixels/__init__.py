"""Work on pixels that needs no network."""
