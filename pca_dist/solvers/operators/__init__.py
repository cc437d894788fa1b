"""Methods that are linear along the samples, solved by products with the analysed matrix."""
