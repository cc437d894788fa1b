"""How many components to keep: the rules, and the search that fits as many as they need."""
