"""Tables: rows are samples, and one rule says which columns are features."""
