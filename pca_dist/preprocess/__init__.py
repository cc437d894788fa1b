"""From what a user passes to the matrix that is analysed, and from values back to their labels."""
