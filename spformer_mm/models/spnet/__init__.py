"""SPNet: PointConv on superpixels."""
