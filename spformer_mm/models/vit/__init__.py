"""The ViT that SPFormer and its baseline share."""
