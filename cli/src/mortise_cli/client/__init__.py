"""The client side: what `ask`, `check` and `schema` do. It needs no extra, and talks to a gateway over HTTP only."""
