"""From Blocks to a Spectrum, by the cheapest plan that is exact and fits in memory."""
