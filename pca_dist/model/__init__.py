"""What a fit leaves behind, and its form as datasets."""
