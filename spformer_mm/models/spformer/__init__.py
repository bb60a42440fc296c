"""SPFormer: a ViT on learned superpixels."""
