"""Runs any backend on another machine, where `stablehand agent` serves it over OpenSSH."""
