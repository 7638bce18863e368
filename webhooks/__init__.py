"""The webhook feed: verify, parse, store, acknowledge. Also recording and replay."""
