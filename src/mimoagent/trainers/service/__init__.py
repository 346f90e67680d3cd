"""A pool over HTTP: `server` offers one, and `client` has the pool's interface. `wire` is what they share."""
