"""The papers' studies: superpixel quality, robustness, FLOPs and Grad-CAM."""
