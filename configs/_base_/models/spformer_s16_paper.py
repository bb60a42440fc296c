# SPFormer-S/16 as the paper has it, with random weights.
_base_ = 'segmentor.py'

model = dict(
    backbone=dict(type='SPFormer', arch='small', drop_path_rate=0.1, out_pixels=True),
    decode_head=dict(type='SuperpixelHead', channels=64, num_convs=0),
)
