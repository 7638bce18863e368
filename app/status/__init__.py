"""Problems, causes in words, the verdict and doctor."""
