"""Any backend on another machine: `stablehand agent` serves it there, over OpenSSH."""
