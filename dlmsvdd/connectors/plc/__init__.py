"""One handshake with a PLC, and a server for each protocol that carries it."""
