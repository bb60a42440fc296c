_base_ = 'imagenet_s16.py'

model = dict(backbone=dict(pixel_stride=8, cell_size=7))
