"""The product's data types, and the rules on them that need no I/O. Times are epoch seconds."""
