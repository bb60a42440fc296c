# The fast variant: one token per 32x32 pixels, with the same pixel branch.
# It has no cross-attention, which gives no gain in a short fine-tuning run.
_base_ = 'custom_s16.py'

model = dict(
    data_preprocessor=dict(size_divisor=32),
    backbone=dict(cell_size=8, stage_blocks=()),
)
