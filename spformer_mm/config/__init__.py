"""Loading, overriding, validating and comparing configs."""
