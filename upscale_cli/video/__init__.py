"""Video through PyAV: frames out of a file, and frames, sound and subtitles into one."""
