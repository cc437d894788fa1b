"""Write, publish and read results."""
