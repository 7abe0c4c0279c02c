"""The two ends of a program that is started on behalf of another: its caller's streams, and the client."""
