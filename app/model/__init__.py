"""The nouns of the product, as immutable values. Times are epoch seconds. No I/O."""
