"""Sources of frames, sinks for verdicts, and servers for a PLC. Each is one file, and a line in `schemes`."""
