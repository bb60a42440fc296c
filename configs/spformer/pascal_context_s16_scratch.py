# The paper's architecture, from random weights.
_base_ = '../_base_/datasets/pascal_context.py'

model = dict(
    backbone=dict(type='SPFormer', arch='small', drop_path_rate=0.1, out_pixels=True),
    decode_head=dict(type='SuperpixelHead', in_channels=(64, 384), channels=64, num_convs=0),
)
