"""Arrays to images, plots and HTML."""
