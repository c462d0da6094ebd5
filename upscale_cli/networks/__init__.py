"""The networks and their weight files. No picture files and no devices here."""
