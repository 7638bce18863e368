"""Problems, causes in words, the verdict, doctor and alerts."""
