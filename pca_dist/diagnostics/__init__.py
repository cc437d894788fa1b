"""What a spectrum says about itself and about new samples. Plain arrays in, plain values out."""
