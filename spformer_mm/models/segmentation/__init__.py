"""The segmentor, its heads and necks, and their losses."""
