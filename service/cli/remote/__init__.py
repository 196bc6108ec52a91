"""Commands that talk to a running service, through the Python client. They print JSON, one object a line."""
