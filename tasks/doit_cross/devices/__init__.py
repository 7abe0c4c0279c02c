"""The devices that run tests: this host, and phones and boards."""
